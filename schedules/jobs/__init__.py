"""The jobs and schedules that maintain, verify and restore tables."""
