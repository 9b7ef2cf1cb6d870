"""Implements the Matrix channel.

`e2ee`, `signing`, `media` and the modules that import them need the `matrix` extra.
"""
