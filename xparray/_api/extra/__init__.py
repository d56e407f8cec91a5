"""What the standard lacks. `xparray.extra` publishes it."""
