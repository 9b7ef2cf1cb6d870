"""Validates, dispatches and executes the model's tool calls."""
