"""Agents on other machines. Temporal places each run, and one socket for each worker carries it."""
