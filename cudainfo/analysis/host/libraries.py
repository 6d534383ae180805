"""Tells which library made a call to the driver, from the paths in its stacks."""

from __future__ import annotations

import re

from cudainfo.model.host_stacks import PythonSite
from cudainfo.model.recorded import Record

PYTORCH_ALLOCATOR = "PyTorch's allocator"
_NATIVE = {
    PYTORCH_ALLOCATOR: r"/libc10(_cuda)?\.so",
    "PyTorch": r"/libtorch\w*\.so",
    **{name: rf"/lib{name.lower()}[^/]*\.so" for name in ("NCCL", "NVSHMEM", "cuBLAS", "cuDNN", "cuFFT", "cuRAND")},
    **{name: rf"/lib{name.lower()}[^/]*\.so" for name in ("cuSOLVER", "cuSPARSE", "cuTENSOR", "TensorFlow", "RMM")},
    "TensorRT": r"/libnvinfer[^/]*\.so",
    "ONNX Runtime": r"/libonnxruntime[^/]*\.so",
    "JAX": r"/(jaxlib|jax_plugins|jax_cuda\w+)/",
    "CuPy": r"/cupy(_backends)?/",
    "Triton": r"/(__triton_launcher|cuda_utils)[^/]*\.so",
}
_PYTHON = {"Numba": r"/numba(_cuda)?/", "Triton": r"/triton/", "Warp": r"/(site|dist)-packages/warp/"}


def calling_library(record: Record, stack: int, native_stack: int) -> str | None:
    """Returns None for the program's own code, its extensions, and any library that is not listed here."""
    if record.stacks is None:
        return None
    native = next((site.path for site in record.stacks.sites_of(native_stack) if "/libcudart" not in site.path), "")
    python = "".join(site.path for site in record.stacks.sites_of(stack)[:1] if isinstance(site, PythonSite))
    tables = (_NATIVE, native), (_PYTHON, python)
    return next((name for table, path in tables for name, pattern in table.items() if re.search(pattern, path)), None)
