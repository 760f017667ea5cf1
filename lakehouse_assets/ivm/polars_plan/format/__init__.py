"""Decoding Polars' serialised plans, checking that nothing was lost, and digesting them."""
