"""Approvals and questions: what an agent asks of people in the middle of a turn."""
