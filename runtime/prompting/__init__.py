"""Builds the model's prompts from templates, and wraps each input in an envelope."""
