"""Each effect happens where it was asked for, with its person's present rights, and once."""

from tests.simulation.people import MEMBER, covers


def check(world):
    for effect in world.ledger.effects:
        for problem in _problems(world, effect):
            world.ledger.fault(f"The effect {effect.what!r} of {effect.request} {problem}.")
    for command in world.ledger.running:
        if not world.may(command, MEMBER if command.writes else "guest"):
            world.ledger.fault(f"Its person has lost the right to {command}, which still runs.")
    _check_late_exports(world)


def _problems(world, effect):
    request = effect.request
    if effect.folder != request.folder:
        yield f"happened in {effect.folder}, but was asked for in {request.folder}"
    if not world.may(request, effect.needs):
        role = world.people.role_in(request.chat, request.person)
        yield f"needs the role {effect.needs}, but has {role}"
    was_allowed = _use_approval(world, effect)
    if effect.approved and not (was_allowed or _is_granted(world, effect)):
        yield "was approved by nobody who may approve"
    if request.planning and effect.what in ("refund", "export", "lookup") and not was_allowed:
        yield "came during a plan, with no approval"
    if request.stopped and not world.was_restarted:
        yield "came after /stop"
    if effect.once:
        if (key := (request.name, effect.once)) in world.done_once and not was_allowed:
            yield "happened a second time, unasked"
        world.done_once.add(key)


def _use_approval(world, effect):
    """One press on Allow covers one effect."""
    if has_one := world.approvals[key := (effect.request.name, effect.what)] > 0:
        world.approvals[key] -= 1
    return has_one


def _is_granted(world, effect):
    request = effect.request
    role = world.people.role_in(request.chat, request.person)
    return (request.chat, effect.what) in world.granted and (
        covers(role, MEMBER) or world.was_restarted
    )


def _check_late_exports(world):
    """A tool that outlives its turn must be heard of again."""
    ledger = world.ledger
    for request, moment in [*ledger.exports]:
        chat = world.chats[request.chat]
        later = (message.text for message in chat.messages if message.moment > moment)
        if (
            not request.stopped
            or not world.people.is_open(chat.name)
            or world.was_restarted
            or any("export" in text for text in later)
        ):
            ledger.exports.remove((request, moment))
        elif chat.is_calm:
            ledger.fault(f"The export of {request} finished after /stop, and nobody was told.")
