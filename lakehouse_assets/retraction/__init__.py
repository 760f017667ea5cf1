"""Taking deliveries back: out of bronze, and so out of every table below."""
