"""From landed files and Kafka messages to typed rows. Nothing here writes a table."""
