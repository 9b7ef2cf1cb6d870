"""The Temporal connection, task queues and workflow that the bot and its workers share.

Temporal never sees a conversation. It gets only a queue's name and a random ticket, which a worker
must present to the bot to receive the run.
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

_DEFAULT_ADDRESS = "127.0.0.1:7233"
_SHUTDOWN_TIMEOUT_S = 1
_MAX_QUEUE_TIME = timedelta(hours=1)  # a dead bot's tickets expire; a live bot queues them again
_MAX_RUN_TIME = timedelta(days=30)


def project_queue(project: str) -> str:
    return f"lastword/project/{project}"


def worker_queue(worker: str) -> str:
    return f"lastword/worker/{worker}"


class TemporalConfig:
    """How to connect to Temporal.

    The address may come from `workers.temporal`. The rest comes from the SDK's own configuration.
    """

    def __init__(self, options: WorkerOptions, env: Mapping[str, str]) -> None:
        file = temporal_keys.config_file(env)
        try:
            self._config = ClientConfig.load_client_connect_config(
                config_file=str(file), override_env_vars=dict(env)
            )
        except (RuntimeError, OSError) as error:
            raise LastwordError(f"Temporal's configuration cannot be read: {error}") from None
        self.address = options.temporal or self._config.get("target_host") or _DEFAULT_ADDRESS
        self._config["target_host"] = self.address

    async def connect(self, identity: str) -> Client:
        """Return a client. Raises one of `FAILURES`, or `LastwordError` if a retry cannot help."""
        try:
            return await Client.connect(**self._config, identity=identity, runtime=_runtime())
        except ValueError as error:
            raise LastwordError(
                f"Temporal's address, {self.address}, or its TLS settings are wrong: {error}."
            ) from None

    def problem(self, error: BaseException) -> str:
        """Return one sentence that says why Temporal cannot be used.

        The SDK's message is a dump of nested errors, in which the last quoted text is the cause.
        """
        quotes = re.findall(r'message: "([^"]+)"', str(error))
        cause = quotes[-1] if quotes else str(error) or "no answer in time"
        return f"Temporal at {self.address} cannot be used: {cause.rstrip('.')}."


async def probe(client: Client) -> None:
    """Check that the server admits this client to its namespace. Raises one of `FAILURES`."""
    await client.workflow_service.describe_namespace(
        DescribeNamespaceRequest(namespace=client.namespace)
    )


@cache
def _runtime() -> Runtime:
    """Return an SDK runtime that uses our log, where secrets are masked, instead of printing."""
    forwarding = LogForwardingConfig(logging.getLogger("temporalio"))
    config = LoggingConfig(TelemetryFilter("ERROR", "ERROR"), forwarding)
    return Runtime(telemetry=TelemetryConfig(logging=config), worker_heartbeat_interval=None)


@workflow.defn(name="lastword.run", sandboxed=False)
class RunWorkflow:
    """Offers one ticket on a task queue, and lasts until the worker has finished that run."""

    @workflow.run
    async def run(self, queue: str, ticket: str) -> str:
        try:
            ending: str = await workflow.execute_activity(
                ACTIVITY,
                ticket,
                task_queue=queue,
                schedule_to_start_timeout=_MAX_QUEUE_TIME,
                start_to_close_timeout=_MAX_RUN_TIME,
                heartbeat_timeout=timedelta(seconds=HEARTBEAT_S),
                retry_policy=RetryPolicy(maximum_attempts=1),  # the turn machine decides on retries
            )
        except ActivityError:
            return "lost"
        return ending


async def keep_polling(worker: Worker) -> None:
    """Run a Temporal worker until cancelled. Raises one of `FAILURES`.

    Cancellation is quick even if the server is down.
    """
    running = asyncio.create_task(worker.run())
    running.add_done_callback(lambda task: task.cancelled() or task.exception())
    try:
        await asyncio.shield(running)
    finally:
        running.cancel()
        await asyncio.wait([running], timeout=_SHUTDOWN_TIMEOUT_S)
