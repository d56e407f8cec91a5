"""`jit` and its compiler. `pipeline.py` lists the stages, and docs/architecture.md walks through them."""
