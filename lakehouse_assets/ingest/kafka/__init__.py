"""Reading a Kafka topic's messages into rows."""
