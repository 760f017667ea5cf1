"""Polling a database's table: `lh.Database`."""
