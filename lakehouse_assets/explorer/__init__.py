"""Shows a Delta table's transaction log: as one self-contained HTML page, or served live."""
