"""Read-only queries for the audit, the statistics and the history. They need no running bot."""
