"""Builds the agents, the sandbox policy and a worker from the settings."""
