"""How a streaming table answers a retraction above it: row by row, or by being recomputed."""
