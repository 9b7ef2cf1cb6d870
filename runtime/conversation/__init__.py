"""The inbox, and the conversations that queue input and ask for approvals."""
