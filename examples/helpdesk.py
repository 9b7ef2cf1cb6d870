"""Adds a chat to an existing aiohttp app, for that app's customers.

Run `lastword login` once, and then `python helpdesk.py`. It prints a `curl` command to try.
"""

import secrets
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping

from aiohttp import web

from lastword import Bot
from lastword.channels import Address, ChannelAbilities, Result, Send, Sent, TextChannel

# The existing app, which has its own login

TOKENS = web.AppKey[Mapping[str, str]]("tokens")  # maps bearer tokens to users


def shop(tokens: Mapping[str, str]) -> web.Application:
    app = web.Application()
    app[TOKENS] = tokens
    return app


def logged_in(request: web.Request) -> str:
    token = request.headers.get("Authorization", "").removeprefix("Bearer ")
    if token not in request.app[TOKENS]:
        raise web.HTTPUnauthorized
    return request.app[TOKENS][token]


# What the chat adds

# A bot that is given its settings reads no config.toml. As an assistant it has no shell and no
# files, and `open` makes each user a visitor, with limits. To hear of its problems in a chat, add
# "owners": ["helpdesk:YOU"] to the access section.
SETTINGS = {"agent": {"profile": "assistant"}, "access": {"open": True}}


class Helpdesk(TextChannel):
    """A channel in which each user of the app has one conversation, `helpdesk:USER`."""

    name = "helpdesk"
    abilities = ChannelAbilities(dedup_s=24 * 3600)  # `show` ignores a key that it has seen

    def __init__(self, app: web.Application) -> None:
        # The bot's messages, by user and key. A real app would keep them in its database.
        self.answers: defaultdict[str, dict[str, str]] = defaultdict(dict)
        app.add_routes([web.post("/chat", self.ask), web.get("/chat", self.read)])

    async def show(self, address: Address, message: Send, key: str) -> Result:
        self.answers[address.chat].setdefault(key, message.text)
        return Sent(key)

    async def ask(self, request: web.Request) -> web.Response:
        """Pass a user's message to the bot. A client may safely retry with the same `?id=`."""
        user, text = logged_in(request), (await request.read()).decode(errors="replace")
        if not text.strip():
            raise web.HTTPBadRequest(text="Send the message as the body.")
        await self.receive(user, text, person=user, message_id=request.query.get("id"))
        return web.Response(status=202)

    async def read(self, request: web.Request) -> web.Response:
        return web.json_response([*self.answers[logged_in(request)].values()])


def add_chat(app: web.Application) -> Bot:
    bot = Bot(SETTINGS, home="~/.helpdesk")

    async def run_bot(app: web.Application) -> AsyncIterator[None]:
        async with bot:
            yield

    bot.add_channel(Helpdesk(app))
    app.cleanup_ctx.append(run_bot)
    return bot


if __name__ == "__main__":
    token = secrets.token_hex()
    app = shop({token: "ann"})
    add_chat(app)
    print(f"curl -H 'Authorization: Bearer {token}' 127.0.0.1:8080/chat -d Hello  # no -d: read")
    web.run_app(app, host="127.0.0.1")
