"""`lh.stream`: a streaming table with several feeds, each of which is taken as if it were alone."""
