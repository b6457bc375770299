"""The oldest schema that can be opened. A new database is made from the tables, and needs no migration."""

revision = "0004"
down_revision = None
