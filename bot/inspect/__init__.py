"""Shows the bot's history to its operator, as text in the terminal and as a local web page."""
