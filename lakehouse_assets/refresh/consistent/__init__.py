"""`lake.snapshot`: versions of several tables that were computed from the same inputs."""
