"""Carries out the steps of erasures, for the running bot and for `lastword forget` alike.

An erasure lists the places that still hold something. Each step empties one place and takes it off
the list, and is safe to repeat. So a kill, or a place that cannot be reached, only delays the rest.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from ..access.roles import AccessControl
from ..channels import ChannelManager
from ..store import erasures
from ..store.erasures import AGENT, CHANNEL, FILES, FREE_PAGES, WORKER, Erasure
from ..store.store import Store
from ..types.agent_base import Agent
from ..types.messages import Address
from ..utils.clock import Clock, to_timestamp
from ..utils.errors import LastwordError
from ..utils.fault_isolation import IsolatedError, run_isolated
from ..utils.home import Home
from ..utils.secrets import scrub
from ..workspace.checkpoints import Checkpoints
from ..workspace.router import Workers

log = logging.getLogger(__name__)

STEP_TIMEOUT_S = 120


class Eraser:
    """`workspaces` returns the local folders of the bot's projects."""

    def __init__(
        self,
        *,
        home: Home,
        store: Store,
        channels: ChannelManager,
        access: AccessControl,
        agents: Mapping[str, Agent],
        checkpoints: Checkpoints,
        workers: Workers | None,
        workspaces: Callable[[], Sequence[Path]],
        clock: Clock,
    ) -> None:
        self._home = home
        self._store = store
        self._channels = channels
        self._access = access
        self._agents = agents
        self._checkpoints = checkpoints
        self._workers = workers
        self._workspaces = workspaces
        self._clock = clock
        self._searching = asyncio.Lock()

    async def private_chats(self, person: str) -> list[str]:
        """Return the chats that are the person's alone. Raises `LastwordError`.

        A custom channel may call every chat private, so one in which somebody else has written
        counts only if it is known to be this person's.
        """
        name, _, user_id = person.partition(":")
        channel = self._channels.named(name)
        async with self._searching:  # Other writes get their turn between two searches.
            found = await self._store.writer.call(lambda db: erasures.own_chats(db, person))
        chats = {chat for chat in found if channel.is_private(Address.parse(chat))}
        if own := channel.private_chat(user_id):
            chats.add(own.whole_chat)
        return sorted(chats)

    async def delete_rows(self, erasure: Erasure) -> Erasure:
        """Do the first step, and return the erasure as it is then. Raises `LastwordError`."""
        self._access.forget_name(erasure.person)
        self._store.memories.pop(erasure.person, None)
        if self._workers:
            holders = self._workers.possible_holders(erasure.chats)
            erasure.remaining += (WORKER + name for name in holders)
        delete = partial(
            erasures.delete_rows,
            self._home,
            erasure,
            agents=[*self._agents],
            workspaces=self._workspaces(),
        )
        return await self._store.writer.run_alone(delete)

    async def delete_elsewhere(self, batch: Sequence[Erasure]) -> None:
        """Try each remaining step once. The erasures share it, since some steps rewrite a file."""
        problems: dict[str, str] = {}
        places = {place for erasure in batch for place in erasure.remaining}
        for place in sorted(places, key=lambda place: (place == FREE_PAGES, place)):
            waiting = [erasure for erasure in batch if place in erasure.remaining]
            if problem := await self._attempt(place, partial(self._empty, place, waiting)):
                problems[place] = problem
                continue
            for erasure in waiting:
                erasure.remaining.remove(place)
                if place == FILES and FREE_PAGES not in erasure.remaining:
                    erasure.remaining.append(FREE_PAGES)  # They hold the files' names by now.
                self._store.save_erasure(erasure)
        for erasure in batch:
            causes = (problems[place] for place in erasure.remaining if place in problems)
            self.record_outcome(erasure, " ".join(causes))

    def record_outcome(self, erasure: Erasure, problem: str | None) -> None:
        """Save what an attempt has left to do, and log a problem when it is new."""
        if problem and problem != erasure.problem:
            log.warning("Forgetting %s is not finished yet. %s", erasure.person, problem)
        erasure.problem = problem or None
        if not (erasure.remaining or erasure.notify):
            erasure.finished_at = to_timestamp(self._clock.now())
        self._store.save_erasure(erasure)

    async def _attempt(self, place: str, step: Callable[[], Awaitable[None]]) -> str | None:
        """Run a step, which may be a custom agent's or channel's, and return why it failed."""
        what, expected = f"Deleting from the {place}", (LastwordError, OSError)
        try:
            await run_isolated(what, step, STEP_TIMEOUT_S, self._clock, expected=expected)
        except IsolatedError as fault:
            return f"{what} {fault}."
        except OSError as error:
            return f"{what} failed: {error.strerror} ({error.filename})."
        except LastwordError as error:
            return scrub(str(error))
        return None

    async def _empty(self, place: str, batch: Sequence[Erasure]) -> None:
        threads: dict[str, list[str]] = {}
        for erasure in batch:
            for conversation, ids in erasure.threads.items():
                threads.setdefault(conversation, []).extend(ids)
        if place == FILES:
            await self._checkpoints.forget(threads)
            paths = [path for erasure in batch for path in erasure.files]
            await self._store.writer.run_alone(partial(erasures.delete_files, self._home, paths))
            for erasure in batch:
                erasure.files = []  # A file's name may say something about the person.
        elif place == CHANNEL:
            for chat in (Address.parse(chat) for erasure in batch for chat in erasure.chats):
                await self._channels.named(chat.channel).delete_chat(chat.chat)
        elif place == FREE_PAGES:
            wipe = partial(erasures.wipe_free_pages, self._home.database)
            await self._store.writer.run_alone(wipe)
        elif place.startswith(WORKER):
            if not self._workers:
                raise LastwordError(f"The {place} is not connected.")
            await self._workers.delete_conversations(place.removeprefix(WORKER), threads)
        elif agent := self._agents.get(place.removeprefix(AGENT)):
            await agent.delete_conversations(threads)
        else:
            raise LastwordError(f"The {place} is not set up here. If it is your own, give --app.")
