"""The declarations of bronze sources, and the options that they share."""
