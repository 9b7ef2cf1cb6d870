"""Alembic migrations. Installed as `runtime.migrations`."""
