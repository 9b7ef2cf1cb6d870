"""What both ends know of Temporal: how to reach it, the queues, and the one workflow.

All that Temporal is given is a queue's name and a random ticket, which only the bot can redeem.
"""

import asyncio
import logging
import re
from collections.abc import Mapping
from datetime import timedelta
from functools import cache

from temporalio import workflow
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import ActivityError
from temporalio.runtime import (
    LogForwardingConfig,
    LoggingConfig,
    Runtime,
    TelemetryConfig,
    TelemetryFilter,
)
from temporalio.service import RPCError
from temporalio.worker import Worker

from ..utils.errors import LastwordError
from . import temporal_keys
from .config import WorkerOptions

ACTIVITY = "lastword.run"
BOT_QUEUE = "lastword/bot"
HEARTBEAT_S = 4
# The SDK raises a bare RuntimeError when it cannot connect.
FAILURES = (RPCError, RuntimeError, TimeoutError)

_DEFAULT = "127.0.0.1:7233"
_GOODBYE_S = 1
_QUEUED = timedelta(hours=1)  # then the bot queues it anew, so what a dead bot left runs out
_LONGEST = timedelta(days=30)


def project_queue(project: str) -> str:
    return f"lastword/project/{project}"


def worker_queue(worker: str) -> str:
    return f"lastword/worker/{worker}"


class Server:
    """The address may be in the settings. All else comes from the SDK's own configuration."""

    def __init__(self, options: WorkerOptions, env: Mapping[str, str]) -> None:
        file = temporal_keys.config_file(env)
        try:
            self._config = ClientConfig.load_client_connect_config(
                config_file=str(file), override_env_vars=dict(env)
            )
        except (RuntimeError, OSError) as error:
            raise LastwordError(f"Temporal's configuration cannot be read: {error}") from None
        self.address = options.temporal or self._config.get("target_host") or _DEFAULT
        self._config["target_host"] = self.address

    async def connect(self, identity: str) -> Client:
        """Raises one of `FAILURES`, or `LastwordError` for what no waiting mends."""
        try:
            return await Client.connect(**self._config, identity=identity, runtime=_runtime())
        except ValueError as error:
            raise LastwordError(
                f"Temporal's address, {self.address}, or its TLS settings are wrong: {error}."
            ) from None

    def problem(self, error: BaseException) -> str:
        """The SDK's own words are a dump of nested errors, whose last quote is the cause."""
        quotes = re.findall(r'message: "([^"]+)"', str(error))
        cause = quotes[-1] if quotes else str(error) or "no answer in time"
        return f"Temporal at {self.address} cannot be used: {cause.rstrip('.')}."


async def probe(client: Client) -> None:
    """Raises one of `FAILURES`, unless the server lets it into its namespace."""
    await client.workflow_service.describe_namespace(
        DescribeNamespaceRequest(namespace=client.namespace)
    )


@cache
def _runtime() -> Runtime:
    """Left alone, the SDK prints each of its retries, past the log and its masks."""
    forwarding = LogForwardingConfig(logging.getLogger("temporalio"))
    config = LoggingConfig(TelemetryFilter("ERROR", "ERROR"), forwarding)
    return Runtime(telemetry=TelemetryConfig(logging=config), worker_heartbeat_interval=None)


@workflow.defn(name="lastword.run", sandboxed=False)
class Run:
    @workflow.run
    async def run(self, queue: str, ticket: str) -> str:
        try:
            ending: str = await workflow.execute_activity(
                ACTIVITY,
                ticket,
                task_queue=queue,
                schedule_to_start_timeout=_QUEUED,
                start_to_close_timeout=_LONGEST,
                heartbeat_timeout=timedelta(seconds=HEARTBEAT_S),
                retry_policy=RetryPolicy(maximum_attempts=1),  # the turn machine decides on that
            )
        except ActivityError:
            return "lost"
        return ending


async def keep_polling(worker: Worker) -> None:
    """Until cancelled, which takes no longer if the server is down. Raises one of `FAILURES`."""
    running = asyncio.create_task(worker.run())
    running.add_done_callback(lambda task: task.cancelled() or task.exception())
    try:
        await asyncio.shield(running)
    finally:
        running.cancel()
        await asyncio.wait([running], timeout=_GOODBYE_S)
