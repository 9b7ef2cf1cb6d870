"""A worker applies the allow-list and asks about hosts, as the bot's machine does."""

from lastword.testing import final, shell
from tests.e2e.repos import commit, repository
from tests.sandbox.helpers import cards, output, reads, write
from tests.workers.helpers import on_site


async def test_commands_on_a_worker_read_and_reach_only_what_is_allowed(bot, machine):
    gus, laptop = bot.user("Gus", group=True), machine("laptop")
    bot.configure(access={"guests": [f"telegram:{gus.id}"]})
    commit(repository(laptop.workspace), {"app.py": "code", ".gitignore": ".env\n"})
    write(laptop.workspace / ".env", "made-up")
    key = write(laptop.folder / "home/.ssh/id_ed25519", "made-up")
    tries = reads({"key": key, "ignored": ".env", "tracked": "app.py"})
    await on_site(bot, laptop)
    assert (await output(bot, tries)).split() == ["ignored", "tracked"]

    fetch = f"curl -si localhost:{bot.transcriber.port}"
    assert "404" not in await output(bot, fetch, press="Deny")
    assert "404" in await output(bot, fetch, press="Allow for this project")
    await bot.send("/new")
    assert "404" in await output(bot, fetch) and len(cards(bot)) == 2

    await bot.user("Ann", group=True).send("/project@lastword_bot site")
    bot.model.will(shell(tries), final("Here.", files=[".env"]), final("I cannot."))
    await gus.send("@lastword_bot send it")
    assert bot.model.last.results[0].partition("Output:\n")[2].split() == ["tracked"]
    assert gus.texts[-1] == "I cannot."


async def test_a_plan_on_a_worker_changes_nothing_until_go_ahead(bot, machine):
    laptop = machine("laptop")
    await on_site(bot, laptop)
    bot.model.will(shell("touch early"), final("A plan."), shell("touch late"), final("Done."))
    await bot.send("/plan Add a file")
    await bot.press("Go ahead")
    await bot.receives("Done.")
    assert [path.name for path in laptop.workspace.glob("[!.]*")] == ["late"]
