"""A gather through a bad index, which is in memory of CuPy's or of JAX's. It prints the indices' address."""

import sys

import cupy
import numpy

host = numpy.arange(1 << 16)
host[777] = 1 << 36
if sys.argv[1] == "jax":
    import jax

    jax.config.update("jax_enable_x64", True)
    index = cupy.from_dlpack(jax.numpy.asarray(host))
else:
    index = cupy.asarray(host)
table = cupy.zeros(len(host), "f")
print(hex(index.data.ptr), flush=True)
gather = cupy.ElementwiseKernel("int64 at, raw float32 table", "float32 out", "out = table[at]", "gather")
total = gather(index, table).get().sum()
print("told", total)
