"""Loading what a function of the user's yields: `lh.Extract`."""
