"""The write modes: append, upsert and history."""
