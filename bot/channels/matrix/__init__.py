"""Matrix. Its `e2ee`, `signing` and `media` need the `matrix` extra, as does what imports them."""
