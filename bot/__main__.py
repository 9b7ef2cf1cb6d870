"""Runs the command line for `python -m lastword`, which is how a service starts the bot."""

from .cli import main

if __name__ == "__main__":
    main()
