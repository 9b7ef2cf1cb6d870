"""Runs agents on other machines, called workers.

Temporal only decides which worker takes each run. The run's orders and events then travel over that
worker's WebSocket connection to the bot.
"""
