"""The loop IR, and the passes that make and reshape it."""
