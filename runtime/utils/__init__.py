"""What every part needs: time, tasks, text, secrets and errors."""
