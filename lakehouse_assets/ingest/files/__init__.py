"""Finding landed files on a disk or in a bucket, and reading each with its format's reader."""
