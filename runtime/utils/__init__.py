"""General-purpose helpers that any part of Lastword may use."""
