"""The /project command, which moves a conversation to another of the configured projects."""

from collections.abc import Awaitable

from ..types.menu import Choice, Menu
from ..types.messages import Role
from ..utils.text import escape_markdown
from .base import CommandContext, command
from .resume import latest_thread_choices


def _has_choice(ctx: CommandContext) -> bool:
    return bool(ctx.services.projects.named or ctx.conversation.state.chosen_project)


@command(
    "project",
    "Show or choose the project",
    role=Role.GUEST,
    shared_role=Role.MEMBER,
    reserved=True,
    listed_if=_has_choice,
    coding_only=True,
)
def project(ctx: CommandContext) -> str | Menu | Awaitable[Menu]:
    if not _has_choice(ctx):
        return "There is only one workspace. Name more under `[projects]` in config.toml."
    projects, wanted = ctx.services.projects, " ".join(ctx.arguments.split())
    names = {name.casefold(): name for name in ("default", *projects.named)}
    default_name = projects.default.name  # the default project also goes by its folder's name
    if name := ({default_name.casefold(): default_name} | names).get(wanted.casefold()):
        return _switch(ctx, name if name in projects.named else None)
    listing = "\n".join(f"`/project {name}`" for name in names.values())
    opening = f"There is no project {escape_markdown(wanted)}. " if wanted else ""
    return Menu(
        f"{opening}Working in {ctx.describe_workspace()}. Choose with:\n{listing}",
        [
            Choice(name if name in projects.named else default_name, f"project {name}")
            for name in names.values()
        ],
    )


def _switch(ctx: CommandContext, name: str | None) -> str | Awaitable[Menu]:
    if name == ctx.conversation.state.chosen_project:
        return f"Already working in {ctx.describe_workspace()}."
    ctx.conversation.new_thread(ctx.item, name)
    where = ctx.describe_workspace()
    text = f"Now working in {where}. Your next message starts a fresh conversation."
    return _offer_to_resume(ctx, text + ctx.running_work_note(), name)


async def _offer_to_resume(ctx: CommandContext, text: str, name: str | None) -> Menu:
    return Menu(text, await latest_thread_choices(ctx, name))
