"""Delta tables: the `Table` handle, the catalog that finds tables, and the rooms below them."""
