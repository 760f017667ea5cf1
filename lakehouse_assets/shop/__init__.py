"""A shop's pipeline, to run as it is and to copy from."""
