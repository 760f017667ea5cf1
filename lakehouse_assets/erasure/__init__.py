"""Taking someone's rows out of every table, and then off the disk."""
