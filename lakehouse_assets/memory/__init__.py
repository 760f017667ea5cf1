"""The memory budget, and keeping rows within it: measuring, slicing and spilling them."""
