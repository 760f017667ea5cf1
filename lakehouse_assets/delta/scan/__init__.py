"""Reading rows: file skipping, scans, key lookups and the change feed."""
