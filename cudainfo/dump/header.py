"""Reads a dump's ELF header, and says what the file is if it is not a dump."""

import struct
from typing import NamedTuple

from cudainfo.errors import SourceError

MAGIC = b"\x7fELF"
SIZE = SECTION_HEADER_SIZE = 64
_ET_CORE = 4
_EM_CUDA = 190


class Header(NamedTuple):
    table: int
    """Offset of the section header table. The driver writes this offset first and the table last."""
    sections: int
    """0 if there are more than 65,279; the first section header then holds the count."""
    names_section: int

    @property
    def min_file_size(self) -> int:
        return self.table + max(self.sections, 1) * SECTION_HEADER_SIZE


def is_dump_header(start: bytes) -> bool:
    return start[:4] == MAGIC and start[16:20] == struct.pack("<HH", _ET_CORE, _EM_CUDA)


def read_header(start: bytes, path: str) -> Header:
    if not start.startswith(MAGIC):
        raise _not_a_dump(path, "a tar archive, " if start[257:262] == b"ustar" else "")
    if len(start) < SIZE:
        raise cut_off(path, len(start), SIZE)
    kind, machine, table, header_size, count, names_section = struct.unpack_from("<HH20xQ10xHHH", start, 16)
    if machine != _EM_CUDA:
        raise _not_a_dump(path, "a CPU core file, " if kind == _ET_CORE else "a program or library, ")
    if kind != _ET_CORE:
        raise _not_a_dump(path, "a cubin, ")
    if table == 0:
        raise SourceError(f"{path} is unfinished", "wait until it is written, or make the dump again")
    if start[4] != 2 or header_size != SECTION_HEADER_SIZE:
        raise damaged(path, "its ELF header is not the 64-bit one")
    return Header(table, count, names_section)


def damaged(path: str, symptom: str) -> SourceError:
    return SourceError(f"{path} is damaged ({symptom})", "copy or make the dump again")


def cut_off(path: str, size: int, least: int) -> SourceError:
    from cudainfo.dump.unfinished import incomplete

    return incomplete(
        path,
        f"is cut off after {size:,} of at least {least:,} bytes ({100 * size // least}%), "
        "usually because the process was killed, the disk filled up or gcore failed while it was written",
        "make it again, and add skip_constbank_memory if CUDA_COREDUMP_GENERATION_FLAGS has skip_global_memory",
    )


def _not_a_dump(path: str, what: str) -> SourceError:
    return SourceError(
        f"{path} is {what}not a CUDA core dump",
        "name the file that the driver writes when CUDA_ENABLE_COREDUMP_ON_EXCEPTION=1 is set",
    )
