"""What Python code uses, as far as that shows without running it."""
