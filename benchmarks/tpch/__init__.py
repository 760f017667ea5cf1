"""The 22 TPC-H queries as views."""
