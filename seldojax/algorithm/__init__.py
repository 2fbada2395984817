"""The Seldonian algorithm: split the rows, select candidates, and test them."""
