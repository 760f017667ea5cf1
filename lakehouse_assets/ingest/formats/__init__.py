"""What all file formats share: compression, text encodings, headers and optional libraries."""
