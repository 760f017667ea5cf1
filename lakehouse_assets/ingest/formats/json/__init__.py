"""Reading JSON documents and JSON Lines."""
