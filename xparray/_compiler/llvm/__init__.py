"""Writing and compiling LLVM IR, for any target."""
