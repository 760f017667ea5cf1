"""What files' names say: whether a pattern takes them, their order, and whether one was moved."""
