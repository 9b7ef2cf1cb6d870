"""The bot's side of workers: it accepts their connections and schedules runs on them."""
