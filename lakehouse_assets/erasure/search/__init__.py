"""Finding the rows to erase: in which tables, under which columns, and through which functions."""
