"""Functions of functions, each an interpreter of the primitive ops."""
