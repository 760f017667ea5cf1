"""The operations on a table: create, merge, update, delete, overwrite, restore, alter, drop."""
