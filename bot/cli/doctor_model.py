"""`lastword doctor --model`: the shortest eval, which asks the model to say hello."""

import os

from ..config.settings import Settings
from ..registry import Extensions
from ..runtime.config import DeliveryMode
from ..runtime.types.check_result import Finding
from ..runtime.utils.home import Home

_ADVICE = (
    'With Codex, codex.tools = "guided" gives it examples, unless it has them by default. '
    'Otherwise choose another model, or try agent.delivery = "automatic".'
)


async def check_model(settings: Settings, extensions: Extensions, home: Home) -> Finding:
    """Run one turn on the default agent's model, and report how it answered.

    The trial shares no folder with a running bot, and runs none of the bot's custom tools.
    """
    from ..evals.checks import Fault
    from ..evals.scenario import Scenario
    from ..evals.subject import Subject
    from ..evals.trial import run_trial

    subject = Subject(settings, extensions, home, dict(os.environ))
    hello = Scenario(name="hello", message="Please say hello.")
    trial, _ = await run_trial(subject, hello, settings.agent.stall_timeout_s)
    model, faults = trial.model or "The model", trial.faults
    if Fault.ERROR in faults:
        return Finding("model", "fail", f"{model} could not answer: {faults[Fault.ERROR]}")
    if settings.agent.delivery is DeliveryMode.AUTOMATIC:
        if faults.keys() & {Fault.NO_ANSWER, Fault.REMINDER}:
            text = f"{model} wrote no closing message. Choose another model."
            return Finding("model", "fail", text)
        return Finding("model", "ok", f"{model} wrote a closing message, which is its answer.")
    if faults.keys() & {Fault.NO_ANSWER, Fault.REMINDER}:
        text = f"{model} did not use the message tool for its answer.\n{_ADVICE}"
        return Finding("model", "fail", text)
    if Fault.OMITTED_FINAL in faults:
        text = f"{model} used the message tool, but did not set final.\n{_ADVICE}"
        return Finding("model", "warn", text)
    return Finding("model", "ok", f"{model} used the message tool, and set final.")
