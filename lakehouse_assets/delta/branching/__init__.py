"""Making and dropping branches, and cloning one table."""
