"""`explore --play`: a scratch table on which the reader runs SQL."""
