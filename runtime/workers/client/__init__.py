"""The code that runs on a worker: it takes runs from Temporal and does them for the bot."""
