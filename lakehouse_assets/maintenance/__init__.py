"""Table maintenance: deciding when to compact, cluster, purge and vacuum, and doing it."""
