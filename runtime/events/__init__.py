"""Outside events: how they become input, and the limit on their rate."""
