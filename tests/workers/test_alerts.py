"""The owners hear on which worker a fault is."""

from tests.alerts.helpers import assert_texts, causes, fails, works


async def test_a_workers_dead_login_is_not_mended_by_the_bots_own_agent(bot, machine):
    bob, cy = bot.user("Bob"), bot.user("Cy")
    await (laptop := machine("laptop")).start()
    await bob.send("/project site")
    await laptop.ready()
    await fails(bot, bob)
    await works(bot, cy)
    assert_texts(bot.owner, "lastword login on the worker laptop")
    assert await causes(bot) == ["login"]
    await works(bot, bob)
    assert_texts(bot.owner, "laptop", "The login of Codex on the worker laptop works again.")
