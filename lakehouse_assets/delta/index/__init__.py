"""The index inside a large data file: where its pages lie, and which rows have a key."""
