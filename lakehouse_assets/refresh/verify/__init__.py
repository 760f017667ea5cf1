"""Comparing stored tables with a recomputation from their inputs."""
