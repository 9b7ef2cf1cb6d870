"""Events from outside the chat, such as webhooks: how they become input, and their rate limit."""
