"""The source of landed files: which are new, moved, grown or cut, and loading each once."""
