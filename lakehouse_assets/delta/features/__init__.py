"""Table features: which we read and write, and the constraints and clustering that they add."""
