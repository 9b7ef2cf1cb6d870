"""The terminal as a channel. The bot serves it on a socket, and `lastword chat` is the client."""
