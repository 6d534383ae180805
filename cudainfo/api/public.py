"""The names that `import cudainfo` offers."""

from cudainfo.api.gpu import Gpu, current, open
from cudainfo.api.many import triage
from cudainfo.api.rows import Rows
from cudainfo.errors import CudainfoError, SourceError, UsageError

__all__ = ["CudainfoError", "Gpu", "Rows", "SourceError", "UsageError", "current", "open", "triage"]
