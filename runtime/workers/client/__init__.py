"""A worker's end: takes runs from Temporal, and does them for the bot."""
