"""Declarations: frozen values that do no I/O."""
