"""One folder for each agent, behind the `Agent` protocol."""
