"""Ordered, durable and paced delivery to the channels."""
