"""A function's rows as change events: deletes, truncates, and values that are left out."""
