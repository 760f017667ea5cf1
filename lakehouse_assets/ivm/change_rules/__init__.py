"""How each operator turns the changes of its inputs into its own."""
