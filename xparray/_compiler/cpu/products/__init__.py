"""Matrix products on a CPU, and the kernels that run block by block together with them."""
