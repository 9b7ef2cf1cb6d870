"""Alembic migrations. Installed as `lastword.migrations`."""
