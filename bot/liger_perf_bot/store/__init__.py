"""The job store: SQLAlchemy tables, and the Alembic migrations that make them."""
