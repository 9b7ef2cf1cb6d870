"""Runs the migrations for Alembic, on the connection that `store.schema.upgrade` passes in."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], render_as_batch=True)
with context.begin_transaction():
    context.run_migrations()
