"""Each person's memory: a few short entries that outlast their conversations."""
