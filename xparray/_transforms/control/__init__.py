"""Loops, branches and `remat`: the public functions, and their reverse rules."""
