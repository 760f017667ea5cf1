"""The statements that change rows: INSERT, UPDATE, DELETE and MERGE."""
