"""Forgets a person: deletes their private conversations from every place that holds them."""
