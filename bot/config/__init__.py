"""Reads, validates, compares and reloads the settings."""
