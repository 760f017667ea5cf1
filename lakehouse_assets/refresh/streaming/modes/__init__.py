"""The write modes behind one interface: append, upsert and history."""
