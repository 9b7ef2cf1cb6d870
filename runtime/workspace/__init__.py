"""What the agent may touch, and the files that go in and out."""
