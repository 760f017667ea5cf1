"""The source of PostgreSQL tables: when to take a snapshot, and whether changes were lost."""
