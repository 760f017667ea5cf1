"""The operators that a plan is read into, and the multisets of rows that they work on."""
