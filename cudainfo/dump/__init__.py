"""The Source for CUDA core dumps. The format is described in the toolkit's cudacoredump.h."""

from cudainfo.dump.source import DumpSource

__all__ = ["DumpSource"]
