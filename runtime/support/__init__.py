"""What every part needs: time, tasks, settings, secrets and errors."""
