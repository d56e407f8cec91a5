"""Complex numbers as pairs of real expressions, so that no target need know of them."""
