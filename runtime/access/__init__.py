"""Access control: roles, invitations and token budgets."""
