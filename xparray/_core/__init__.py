"""Dtypes, devices, checks and op records: everything that needs no `Array`."""
