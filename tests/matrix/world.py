"""A bot on a real Synapse, behind a proxy, and the people who write to it."""

from benchmarks.matrix_people import PATIENCE_S, Person
from benchmarks.matrix_server import Proxy, password


class World:
    def __init__(self, synapse, chat, stack):
        self.synapse, self.chat, self._stack = synapse, chat, stack
        self.bot = synapse.register("bot")["user_id"]
        self.keys = chat.home.channel("matrix")
        chat.patience_s = PATIENCE_S

    async def prepare(self):
        self.proxy = await self._stack.enter_async_context(Proxy(self.synapse.url))
        self.ann = await self.person("ann")
        matrix = {"homeserver": self.proxy.url, "user": self.bot, "password": password(self.bot)}
        self.telegram = self.chat.settings["telegram"]
        self.chat.configure(telegram=None, matrix=matrix | {"allow_users": [self.ann.id]})
        return self

    async def person(self, name, server=None):
        server = server or self.synapse
        person = Person(server.url, server.register(name))
        return await self._stack.enter_async_context(person)

    def allow(self, *people):
        self.chat.configure(matrix={"allow_users": [person.id for person in (self.ann, *people)]})

    def seen_by(self, person, room_id):
        return Room(self, person, room_id)

    async def room(self, *others, by=None, **options):
        """Create a room, and return it once the bot and the other people have joined."""
        by = by or self.ann
        room = Room(
            self, by, await by.create(self.bot, *(person.id for person in others), **options)
        )
        for person in others:
            await person.join(room.id)
        await room.until(room.holds_bot, "the bot to join")
        return room

    async def connected(self):
        """Start the bot, and return once it is waiting in a long sync."""
        self.proxy.calls.clear()
        await self.chat.start()
        await self.chat.until(lambda: self.proxy.called("timeout=30000"), "the bot to sync")


class Room:
    """A Matrix room as one person sees it."""

    def __init__(self, world, person, id):
        self.id, self.person, self._world = id, person, world

    def of(self, person):
        return Room(self._world, person, self.id)

    async def say(self, text, **how):
        return await self.person.say(self.id, text, **how)

    async def send(self, **content):
        return await self.person.send(self.id, content)

    async def react(self, message, key):
        return await self.person.react(self.id, message.id, key)

    async def ask(self, text, answer, **how):
        """Send a message, and return the bot's next message that contains `answer`."""
        before = len(await self.messages())
        await self.say(text, **how)
        return await self.shows(answer, after=before)

    async def holds_bot(self):
        return self._world.bot in await self.person.members(self.id)

    async def messages(self):
        """Return the bot's messages in this room."""
        return [
            message
            for message in await self.person.read(self.id)
            if message.sender == self._world.bot
        ]

    async def texts(self):
        """Return the texts of the bot's messages, once nothing more is being sent."""
        await self._world.chat.settle()
        return [message.text for message in await self.messages()]

    async def shows(self, words, after=0):
        async def condition():
            return next(
                (message for message in (await self.messages())[after:] if words in message.text),
                None,
            )

        return await self.until(condition, repr(words))

    async def until(self, condition, what):
        async def checked():
            await self._world.chat.until(lambda: True)  # raises what has gone wrong meanwhile
            return await condition()

        try:
            return await self.person.until(checked, what)
        except AssertionError as error:
            texts = [message.text[:300] for message in await self.person.read(self.id)]
            raise AssertionError(f"{error} The room shows {texts}.") from None
