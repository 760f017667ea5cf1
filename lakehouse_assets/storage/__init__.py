"""Local disks and object stores: files, credentials, retries, and keeping secrets out of errors."""
