"""`@lh.sink`: pinning the net changes of a table as batches, and handing each to a function."""
