"""TPC-DS: its data, its queries as views, and changes to its tables."""
