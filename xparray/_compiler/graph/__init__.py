"""Passes over the graph of array ops."""
