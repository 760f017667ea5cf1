"""What a Polars expression reads and gives, and whether it depends on other rows."""
