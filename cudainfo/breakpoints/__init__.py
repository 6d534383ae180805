"""What `cudainfo break` decides: which kernels get a gate, which launch is meant, and which thread is the hit."""
