"""Reading a function's rows as change events: deletes, truncates and partial updates."""
