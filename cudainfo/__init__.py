"""Filterable pages of GPU state, from a live cuda-gdb and from core dumps. docs/python.md describes what is public."""

__version__ = "0.2.0"
__all__ = ["CudainfoError", "Gpu", "Rows", "SourceError", "UsageError", "current", "open", "triage"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cudainfo.api.public import CudainfoError, Gpu, Rows, SourceError, UsageError, current, open, triage


def __getattr__(name: str) -> object:
    """Loads the API on first use, since cuda-gdb imports this package every time it starts."""
    if name not in __all__:
        raise AttributeError(f"module 'cudainfo' has no attribute {name!r}")
    from cudainfo.api import public

    return getattr(public, name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
