"""The source of Kafka topics: which offsets are new, and whether any were lost."""
