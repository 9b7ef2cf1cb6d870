"""The boundaries, and the values that cross them: channels, agents, tools and commands."""
