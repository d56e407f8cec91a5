"""The public functions: a module for each chapter of the standard, and `extra` for what is beyond it."""
