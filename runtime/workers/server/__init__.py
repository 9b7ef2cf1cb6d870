"""The bot's end: who is connected, where each run goes, and each worker's agents as its own."""
