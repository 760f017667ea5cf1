"""The live explorer: a read-only server on loopback, which reads each part on demand."""
