"""The terminal as a channel, for `lastword chat`."""
