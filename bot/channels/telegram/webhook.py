"""Registers a webhook with Telegram, and receives the updates that Telegram posts to it."""

import hmac
import json
import logging
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from aiohttp import web
from telegram import Bot
from telegram.error import BadRequest

from ...runtime.utils.errors import LastwordError
from . import errors
from .parser import UPDATE_TYPES

log = logging.getLogger(__name__)

PATH = "/telegram"
_HEADER = "X-Telegram-Bot-Api-Secret-Token"
_RECENT_S = 300  # Telegram retries at least every two minutes


class Webhook:
    def __init__(self, bot: Bot, url: str) -> None:
        self._bot = bot
        self._url = url
        self._registered = False
        # A secret derived from the token survives a restart, and does not reveal the token.
        self._secret = hmac.new(bot.token.encode(), b"webhook", "sha256").hexdigest()

    def route(
        self, accept: Callable[[Sequence[Mapping[str, Any]]], Awaitable[None]]
    ) -> web.RouteDef:
        """Return the HTTP route, which responds with 200 only once the update is stored."""

        async def receive(request: web.Request) -> web.Response:
            given = request.headers.get(_HEADER, "").encode(errors="replace")
            if not hmac.compare_digest(given, self._secret.encode()):
                return web.Response(status=403, text="The secret token is wrong.")
            try:
                update = json.loads(await request.read())
            except ValueError:
                update = None
            if not isinstance(update, dict):
                return web.Response(status=400, text="The body is not an update.")
            try:
                await accept([update])
            except Exception as error:  # Telegram posts it again
                cause, trace = errors.describe(error), errors.if_unexpected(error)
                log.warning("An update is not stored yet: %s", cause, exc_info=trace)
                return web.Response(status=503, text="Not stored. Try again.")
            return web.Response()

        return web.post(PATH, receive)

    async def ensure(self) -> str | None:
        """Register the webhook if it is not set, and return Telegram's delivery problem, if any."""
        if self._registered:
            info = await self._bot.get_webhook_info()
            if info.url == self._url:
                failed_at = info.last_error_date.timestamp() if info.last_error_date else 0
                if info.pending_update_count and time.time() - failed_at < _RECENT_S:
                    return f"Telegram cannot deliver to the webhook: {info.last_error_message}."
                return None
            log.warning("Another program changed the bot's webhook. Setting it again.")
        try:
            await self._bot.set_webhook(
                self._url,
                allowed_updates=UPDATE_TYPES,
                drop_pending_updates=False,
                secret_token=self._secret,
            )
        except BadRequest as error:
            raise LastwordError(
                f"Telegram refused the webhook: {errors.describe(error)}.\n"
                f"Set telegram.webhook_url to a public HTTPS address that leads to {PATH}."
            ) from None
        self._registered = True
        return None
