"""Builds the channels, the agents, the sandbox policy and a worker from the settings."""
