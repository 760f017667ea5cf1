"""The PostgreSQL client: its catalog, COPY and logical decoding, and their text as rows."""
