"""Prompts that run at a set time: the jobs that the model adds, and the configured schedules."""
