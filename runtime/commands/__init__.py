"""The chat commands, such as /new and /status.

To add one, write a function with the `@command` decorator from `base`, and list it in `registry`.
"""
