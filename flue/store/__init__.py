"""The durable log of conversations, in SQLite or PostgreSQL."""
