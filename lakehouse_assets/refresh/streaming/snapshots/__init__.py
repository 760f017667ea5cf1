"""Tables with `snapshot=`, where each file or folder holds all the rows of its source table."""
