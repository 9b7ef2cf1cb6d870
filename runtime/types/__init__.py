"""The interfaces of channels, agents, tools and commands, and the values they exchange."""
