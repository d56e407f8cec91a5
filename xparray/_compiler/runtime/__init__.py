"""Programs, and the memory and threads that they run on."""
