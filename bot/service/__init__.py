"""Runs a bot as a systemd user service, for `lastword service`."""
