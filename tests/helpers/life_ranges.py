"""Reads which registers each instruction defines, from the chart that `nvdisasm -plr` draws."""

import re
import subprocess

from support import missing

from cudainfo.cubin.disassembly import nvdisasm
from cudainfo.model import Unavailable
from cudainfo.sass.instruction import decode

_INSTRUCTION = re.compile(r"/\*\w{4,}\*/\s+(?:@\S+ )?(.*?)\s*;\s*/\* 0x(\w+) \*/")
_SECOND_HALF = re.compile(r"\s+/\* 0x(\w+) \*/")


def _columns(header):
    """The bank and the number of the register in each column. Numbers are written downwards."""
    names, digits = header[0].split("|"), header[1:]
    columns, start = {}, 0
    for name in names:
        for at in range(start, start + len(name)):
            if number := "".join(row[at] for row in digits if row[at].isdigit()):
                columns[at] = name.strip(), int(number)
        start += len(name) + 1
    return columns


def definitions(cubin, version):
    """Our decoding of each instruction, its text, and the (bank, number) of all that it writes."""
    programs = nvdisasm.find()
    program = missing("nvdisasm") if isinstance(programs, Unavailable) else programs[0]
    command = [program, "-c", "-hex", "-plr", "-lrm", "narrow", cubin]
    header, columns, first = None, {}, None
    for line in subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines():
        code, _, chart = line.rpartition("// ")
        if "GPR" in chart:
            header = [chart]
        elif header and chart.startswith("+"):
            header, columns = None, _columns(header)
        elif header:
            header.append(chart)
        elif match := _INSTRUCTION.search(code):
            first = match
        elif first and (match := _SECOND_HALF.match(code)):
            written = {columns[at] for at, mark in enumerate(chart) if mark in "^x"}
            yield decode(int(match[1] + first[2], 16), version), first[1], written
            first = None
