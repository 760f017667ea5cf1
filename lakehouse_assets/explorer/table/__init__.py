"""The data that the page shows of one table."""
