"""The breakpoints of `cudainfo break`, as cuda-gdb keeps them."""
