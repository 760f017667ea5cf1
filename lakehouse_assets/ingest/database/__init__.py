"""Reading a table of PostgreSQL, MySQL or SQLite in one snapshot, as typed rows and digests."""
