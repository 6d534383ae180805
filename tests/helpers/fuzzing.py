"""Gives damaged files to the real commands. Each must give a result or one sentence, soon and in little memory.

    .venv/bin/python tests/helpers/fuzzing.py [TARGET...] [--cases 10000] [--first 0]

A target takes a random generator and a folder, writes one damaged file there, and returns the commands to try on it.
A case depends on its target and number alone, so `--first N --cases 1` repeats it and keeps its file.
"""

import argparse
import faulthandler
import gzip
import json
import lzma
import os
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from functools import cache
from pathlib import Path
from unittest import mock

import damaging
import rewriting
from support import DUMPS, RECORD_OF_FORMAT_2, ROOT, cudainfo

from cudainfo.pages import CODE_PAGES, RESOURCE_PAGES, STATE_PAGES
from cudainfo.recorder.finding import record_beside

SECONDS_AT_MOST = 10
MEGABYTES_AT_MOST = 500
_LIGHT = ("trap", "syncwarp", "rank2", "rank2_debug", "waits", "waits_opt", "nested", "cluster_hang_debug", "idle")
_RECORDED = ("recorded", "recorded_fault", "recorded_kinds", "recorded_repeats", "recorded_graph")
_WITH_MEMORY = ("misaligned", "illegal_opt", "assert", "recurse", "cluster_gone", "cluster_hang")


@cache
def _sample(name):
    """Global memory is nearly all of a full dump's bytes, and is cut down so that a case is quick to write."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        path.write_bytes(lzma.decompress(DUMPS[name].read_bytes()))
        dump = rewriting.Dump(path)
        for section in dump.of(rewriting.GLOBAL_MEMORY):
            del section.data[4096:]
        return damaging.Elf(dump.save(path).read_bytes())


@cache
def _running_image(name):
    """The program's own cubin, which the driver loads last: the number of its section, and itself."""
    dump = _sample(name)
    number = max(number for number, header in enumerate(dump.headers) if header[1] == rewriting.IMAGE)
    offset, size = dump.headers[number][4:6]
    return number, damaging.Elf(dump.data[offset : offset + size])


def _commands(chance, name, path, pages):
    address = chance.choice(
        [header[3] for header in _sample(name).headers if header[1] == rewriting.GLOBAL_MEMORY] or [0]
    )
    commands = [["summary", "--format", chance.choice(("text", "json", "markdown"))], ["warps", "--format", "json"]]
    commands += ([page, "--format", chance.choice(("table", "json", "csv"))] for page in chance.sample(pages, 2))
    commands.append([chance.choice(("whereis", "whereis", "memory")), hex(address)])
    return [[*command, "--core", path] for command in commands]


def dump(chance, folder):
    name = chance.choice(_LIGHT + _WITH_MEMORY)
    data = _sample(name).damaged(chance)
    if chance.random() < 0.03:
        data = gzip.compress(data, 1, mtime=0) if chance.random() < 0.5 else lzma.compress(data, preset=0)
        data = damaging.damage_bytes(chance, data) if chance.random() < 0.5 else data
    (folder / "dump").write_bytes(data)
    return _commands(chance, name, folder / "dump", [*STATE_PAGES, *CODE_PAGES])


def cubin(chance, folder):
    name = chance.choice(_LIGHT + _WITH_MEMORY)
    data, (number, original) = bytearray(_sample(name).data), _running_image(name)
    image, offset = original.damaged(chance), _sample(name).headers[number][4]
    data[offset : offset + len(image)] = image
    _sample(name).set(data, number, "size", len(image))
    (folder / "dump").write_bytes(data)
    commands = _commands(chance, name, folder / "dump", ["modules", "functions", "grids", "sms", "lanes", *CODE_PAGES])
    return [*commands, ["pressure", "--core", folder / "dump", *chance.choice(([], ["--instructions"]))]]


def record(chance, folder):
    name = chance.choice(_RECORDED)
    if not (folder / name).exists():
        (folder / name).write_bytes(_sample(name).data)
    data = bytearray(Path(record_beside(str(DUMPS[name]))).read_bytes())
    # Whole words make sizes, counts and times absurd; the header is where they do most harm.
    for _ in range(chance.choice((0, 1, 1, 2, 8))):
        at = chance.randrange(1, (19 if chance.random() < 0.3 else len(data) // 8)) * 8
        data[at : at + 8] = chance.choice((0, 1, 2**32 - 1, 2**32, 2**63, 2**64 - 1, chance.randrange(9))).to_bytes(
            8, "little"
        )
    (folder / f"{name}.record").write_bytes(damaging.damage_bytes(chance, data) if chance.random() < 0.5 else data)
    pages = chance.sample([*RESOURCE_PAGES, "grids", "grids", "contexts", "allocations --freed"], 3)
    commands = [[*page.split(), "--format", chance.choice(("table", "json", "csv"))] for page in pages]
    commands.append(chance.choice((["summary"], ["whereis", hex(0x7F3088800400)], ["memory", hex(0x302000000)])))
    named = ["--record", folder / f"{name}.record"] * (chance.random() < 0.3)
    return [[*command, "--core", folder / name, *named] for command in commands]


def stacks(chance, folder):
    """A record of format 2, which has stacks and calls to NCCL."""
    if not (folder / "graph").exists():
        (folder / "graph").write_bytes(lzma.decompress((ROOT / "samples/crashes/graph_stale.nvcudmp.xz").read_bytes()))
    data = bytearray(RECORD_OF_FORMAT_2.read_bytes())
    # From the part of the header that format 2 adds, which ends at byte 688.
    for _ in range(chance.choice((1, 2, 8))):
        at = chance.randrange(128, 172 if chance.random() < 0.3 else len(data) // 4) * 4
        data[at : at + 4] = chance.choice((0, 1, 2**32 - 1, 2**31, chance.randrange(20))).to_bytes(4, "little")
    (folder / "graph.record").write_bytes(data)
    pages = ("collectives", "grids", "allocations --freed", "summary", "summary --all")
    form = chance.choice(((), ("--format", "json")))
    # Triage reads a record in another way where it has no dump.
    data[24:40] = bytes(16)
    (folder / "rank1.record").write_bytes(data)
    triage = ["triage", "--jobs", "1", folder / "rank1.record", DUMPS["idle"], *form]
    return [*([*page.split(), "--core", folder / "graph", *form] for page in chance.sample(pages, 2)), triage]


def tensors(chance, folder):
    data = bytearray((ROOT / "tests/compatibility/formats/format-4.record").read_bytes())
    # Their table is described at byte 752, and is the last one.
    for _ in range(chance.choice((1, 2, 8))):
        at = 4 * chance.randrange(188, 196) if chance.random() < 0.2 else len(data) - 4 * chance.randrange(1, 200)
        data[at : at + 4] = chance.choice((0, 1, 2**32 - 1, 2**31, chance.randrange(20))).to_bytes(4, "little")
    (folder / "tensors.record").write_bytes(data)
    pages = ("tensors", "tensors --freed --format json", "tensors --group-by Type --sum Size", "summary")
    return [[*page.split(), "--record", folder / "tensors.record"] for page in chance.sample(pages, 2)]


TARGETS = {"dump": dump, "cubin": cubin, "record": record, "stacks": stacks, "tensors": tensors}
_SHARE_WITH_NVDISASM = 0.02
"""It takes most of a second. Without it, what is made ready for it is still read."""


class Stuck(BaseException):
    pass


def _give_up(*_):
    raise Stuck(f"no answer in {SECONDS_AT_MOST} s of CPU time")


def judge(words):
    """The kind of answer. Raises if it is not a proper one."""
    output = cudainfo(*words)
    assert (output.out + output.err).replace("\n", "").isprintable(), "a control character was printed"
    if output.status:
        assert output.status in (1, 2), f"status {output.status}"
        assert (output.out, output.err.count("\n"), output.err[-2:]) == ("", 1, ".\n"), "not one sentence"
        return "one sentence"
    assert output.out, "no output"
    assert "cudainfo failed on" not in output.out, "triage caught an exception"
    if "json" in words:
        json.loads(output.out)
    return "a result with a note on damage" if "damaged" in output.out + output.err else "a result"


def try_case(target, number, folder):
    """The kind of each command's answer."""
    chance = random.Random(f"{target} {number}")
    commands = TARGETS[target](chance, folder)
    hidden = {} if chance.random() < _SHARE_WITH_NVDISASM else {"CUDAINFO_NVDISASM": "false"}
    with mock.patch.dict(os.environ, hidden):
        return [judge(words) for words in commands]


def fuzz(target, numbers, folder):
    """Prints each new kind of failure, and returns how many cases failed."""
    answers, failures, slowest = Counter(), Counter(), 0
    for number in numbers:
        (folder / "case").write_text(f"{target} {number}\n")
        start, peak = time.perf_counter(), _peak_megabytes()
        signal.setitimer(signal.ITIMER_PROF, SECONDS_AT_MOST)
        try:
            answers.update(try_case(target, number, folder))
            assert _peak_megabytes() <= max(peak, MEGABYTES_AT_MOST), f"over {MEGABYTES_AT_MOST} MB"
        except (Exception, Stuck) as error:
            frames = traceback.extract_tb(error.__traceback__)
            place = (type(error), *frames[-1][:2])
            if not failures[place]:
                print(
                    f"{target} case {number}: {error!r:.200}", *traceback.format_list(frames[-5:]), sep="\n", flush=True
                )
            failures[place] += 1
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        slowest = max(slowest, time.perf_counter() - start)
    print(f"{target}: {failures.total()} of {len(numbers):,} cases failed; slowest {slowest:.1f} s", end="; ")
    print(f"peak {_peak_megabytes()} MB;", ", ".join(f"{count:,} times {kind}" for kind, count in answers.items()))
    return failures.total()


def _peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"of {', '.join(TARGETS)}; all by default")
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0)
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(TARGETS):
        parser.error(f"there is no target {unknown.pop()}")
    folder = Path(tempfile.mkdtemp(prefix="cudainfo-fuzz-"))
    print(f"The latest case and its number are in {folder}.", flush=True)
    os.environ.update(dict.fromkeys(("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"), str(folder)))
    faulthandler.enable()
    signal.signal(signal.SIGPROF, _give_up)
    # Makes a runaway fail as a case, before it harms the machine.
    resource.setrlimit(resource.RLIMIT_DATA, (4 * MEGABYTES_AT_MOST << 20,) * 2)
    numbers = range(arguments.first, arguments.first + arguments.cases)
    return int(sum(fuzz(target, numbers, folder) for target in arguments.targets or TARGETS) > 0)


if __name__ == "__main__":
    sys.exit(main())
