"""Decides what an agent may touch in a workspace, and moves files in and out of it safely."""
