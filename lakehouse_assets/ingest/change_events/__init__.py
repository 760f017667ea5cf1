"""Reading Debezium's and AWS DMS's change events, and their places in the source's log."""
