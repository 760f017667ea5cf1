"""Static analysis of Python functions: what they read, import and mutate."""
