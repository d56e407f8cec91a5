"""`jit`: trace -> simplify -> fuse -> lower to loops -> LLVM -> run. docs/architecture.md walks through the passes."""
