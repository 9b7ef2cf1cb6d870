"""Controls who may use the bot, through roles, invitations and token budgets."""
