"""Reads which registers each instruction reads and writes, from the chart that `nvdisasm -plr` draws."""

import re
import subprocess
from typing import NamedTuple

from support import missing

from cudainfo.cubin.disassembly import nvdisasm
from cudainfo.model import Unavailable
from cudainfo.sass.defuse import Bank, may_write, must_write, reads
from cudainfo.sass.instruction import Instruction, Op, decode

_INSTRUCTION = re.compile(r"/\*\w{4,}\*/\s+(?:@\S+ )?(.*?)\s*;\s*/\* 0x(\w+) \*/")
_SECOND_HALF = re.compile(r"\s+/\* 0x(\w+) \*/")
_BANKS = {"GPR": Bank.R, "UGPR": Bank.UR, "PRED": Bank.P, "UPRED": Bank.UP}


class Line(NamedTuple):
    instruction: Instruction
    text: str
    read: set[tuple[Bank, int]]
    written: set[tuple[Bank, int]]


def _columns(header):
    """The bank and the number of the register in each column. Numbers are written downwards."""
    names, digits = header[0].split("|"), header[1:]
    columns, start = {}, 0
    for name in names:
        for at in range(start, start + len(name)):
            if number := "".join(row[at] for row in digits if row[at].isdigit()):
                columns[at] = _BANKS[name.strip()], int(number)
        start += len(name) + 1
    return columns


def def_use_listing(cubin, version):
    """Our decoding of each instruction, with nvdisasm's text and registers."""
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
            read, written = ({columns[at] for at, mark in enumerate(chart) if mark in marks} for marks in ("vx", "^x"))
            yield Line(decode(int(match[1] + first[2], 16), version), first[1], read, written)
            first = None


def check_def_use(line):
    """No read or write is missed, and nothing is taken to be overwritten that is not."""
    instruction, text = line.instruction, line.text
    assert instruction.opcode.name.partition(".")[0] in text.split()[0], text
    # The chart adds the calling convention's registers to calls and returns, and has LDGSTS write its predicate.
    if instruction.op in (Op.CALL, Op.LEAVE) or text.startswith("LDGSTS"):
        return
    read, written = (sum(bank.of(number) for bank, number in found) for found in (line.read, line.written))
    assert not written & ~may_write(instruction), text
    assert not must_write(instruction) & ~written, text
    if instruction.guard:
        # In the chart, a guarded instruction reads the old value of its result.
        read &= ~written
        assert not must_write(instruction), text
    assert not read & ~reads(instruction), text
