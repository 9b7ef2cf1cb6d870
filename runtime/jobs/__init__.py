"""Work that runs at a set time: the model's jobs and the configured schedules."""
