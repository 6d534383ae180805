"""Checks a dump's driver and generation flags, and reports what those leave out."""

from __future__ import annotations

from cudainfo.diagnosis.doctor.checks import Checks, Found, Lost
from cudainfo.dump import DumpSource, layout
from cudainfo.support.phrases import utc

_DRIVER_MINOR = slice(12, 16)
_FULL = "make the dump with `cudainfo run --full -- COMMAND`, or take {} out of CUDA_COREDUMP_GENERATION_FLAGS"
# CUDBGCoredumpGenerationFlags by bit, with the feature that needs the skipped data.
_FLAGS = {
    0: ("skip_nonrelocated_elf_images", None),
    1: ("skip_global_memory", "the contents of global memory, and whether a faulting address is mapped"),
    2: ("skip_shared_memory", "the state of an mbarrier, and shared variables in `watch`"),
    3: ("skip_local_memory", "variables on the stack in `watch`"),
    5: ("skip_constbank_memory", "constant variables in `watch`"),
    6: ("gzip_compress", None),
    7: ("faulted_contexts_only", "the contexts that had no fault"),
    8: ("skip_tensor_memory", None),
}


class ExaminedDump(DumpSource):
    def checks(self) -> Checks:
        major, flags = self._metadata(layout.METADATA_DRIVER), self._metadata(layout.METADATA_FLAGS)
        yield Found("dump's driver", f"{major}.{self._metadata(_DRIVER_MINOR) or 0:02}" if major else "not recorded")
        if seconds := self.taken_at():
            yield Found("dump's time", utc(seconds))
        if flags is None:
            yield Found("dump's flags", "not recorded")
            yield Lost(
                "whether a faulting address is mapped",
                "drivers before 565 do not say what a dump leaves out",
                "run the program on driver 565 or later",
            )
            return
        skipped = [_FLAGS.get(bit, (f"{1 << bit:#x}", None)) for bit in range(32) if flags >> bit & 1]
        yield Found("dump's flags", ",".join(name for name, _ in skipped) or "none")
        for name, feature in skipped:
            if feature:
                yield Lost(feature, f"the dump was made with {name}", _FULL.format(name))
