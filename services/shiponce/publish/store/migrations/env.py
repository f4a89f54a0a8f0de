"""Alembic's entry point. `migrate` has opened the transaction, and set its search path to the service's schema."""

from alembic import context

attributes = context.config.attributes
context.configure(connection=attributes["connection"], version_table_schema=attributes["schema"])
context.run_migrations()
