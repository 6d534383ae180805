"""Dumps that are compressed, cut off, or still on their way."""

import gzip
import os
import pty
import resource
import select
import struct
import subprocess
import sys
import tarfile
import time

import pytest
import rewriting
from support import SAMPLES, Output, assert_one_sentence, cudainfo, rows

COMMAND = [sys.executable, "-m", "cudainfo", "warps", "--core"]


def written_long_ago(path, content):
    path.write_bytes(content)
    os.utime(path, (0, 0))
    return path


@pytest.mark.parametrize("wrap", [bytes, gzip.compress])
def test_a_cut_off_dump_says_how_much_is_there_and_why(dump, tmp_path, wrap):
    data = dump("trap").read_bytes()
    output = cudainfo("warps", "--core", written_long_ago(tmp_path / "d", wrap(data[: len(data) // 4])))
    assert_one_sentence(output, 1, f"after {len(data) // 4:,} of at least {len(data):,} bytes (25%)", "was killed")
    assert "wait" not in output.err


@pytest.mark.parametrize(("wrap", "size"), [(bytes, 0), (bytes, 5000), (gzip.compress, 5000)])
def test_a_dump_that_is_being_written(dump, tmp_path, wrap, size):
    path = tmp_path / "d"
    with path.open("wb", buffering=0) as file:
        file.write(wrap(dump("trap").read_bytes())[:size])
        output = cudainfo("warps", "--core", path)
    assert_one_sentence(output, 1, f"still being written by process {os.getpid()} ({size:,} bytes so far)")
    with path.open("rb"):
        output = cudainfo("warps", "--core", path)
    assert_one_sentence(output, 1, "if another machine or user is writing it")


def test_an_archive_is_named(dump, tmp_path):
    with tarfile.open(tmp_path / "d", "w:gz") as archive:
        archive.add(dump("trap"))
    assert_one_sentence(cudainfo("warps", "--core", tmp_path / "d"), 1, "a tar archive")


def test_a_compressed_cpu_core_is_refused_from_its_first_bytes(tmp_path):
    start = b"\x7fELF\x02\x01".ljust(16, b"\0") + struct.pack("<HH44x", 4, 62)
    (tmp_path / "d").write_bytes(gzip.compress(start + bytes(1 << 20)) + b"\x1f\x8b and no more")
    assert_one_sentence(cudainfo("warps", "--core", tmp_path / "d"), 1, "a CPU core file")


def test_the_limit_on_the_unpacked_size(dump, tmp_path):
    data = bytearray(dump("trap").read_bytes())
    struct.pack_into("<Q", data, 0x28, 4 << 40)
    (tmp_path / "d").write_bytes(gzip.compress(data))
    assert_one_sentence(cudainfo("warps", "--core", tmp_path / "d"), 1, "the limit is 4 TiB")


def test_an_endless_stream_is_read_only_to_the_end_of_its_dump(dump):
    with subprocess.Popen(["cat", dump("trap"), "/dev/zero"], stdout=subprocess.PIPE) as endless:
        result = subprocess.run([*COMMAND, "/dev/stdin"], stdin=endless.stdout, capture_output=True, timeout=60)
    assert result.stdout.endswith(b"12 of 12 rows\n")


def test_sections_behind_their_list_and_behind_zeros_are_unpacked(dump, tmp_path):
    data = bytearray(dump("trap").read_bytes())
    number = [section.type for section in rewriting.Dump(dump("trap")).sections].index(rewriting.GRIDS)
    at = struct.unpack_from("<Q", data, 0x28)[0] + 64 * number + 24
    offset, size = struct.unpack_from("<QQ", data, at)
    struct.pack_into("<Q", data, at, len(data) + (4 << 20))
    (tmp_path / "d").write_bytes(gzip.compress(data + bytes(4 << 20) + data[offset : offset + size], 1))
    assert rows("warps", tmp_path / "d") == rows("warps", dump("trap"))


def test_a_wrong_checksum_is_noticed(dump, tmp_path):
    packed = bytearray(gzip.compress(dump("trap").read_bytes()))
    packed[-8] ^= 1
    (tmp_path / "d").write_bytes(packed)
    assert_one_sentence(cudainfo("warps", "--core", tmp_path / "d"), 1, "cannot be unpacked", "CRC")


def test_a_disk_that_takes_no_more(tmp_path_factory):
    folder = tmp_path_factory.mktemp("disk")
    result = subprocess.run(
        [*COMMAND, SAMPLES / "trap.nvcudmp.xz"],
        env={**os.environ, "TMPDIR": str(folder)},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)),
        capture_output=True,
        text=True,
    )
    assert_one_sentence(Output(result.stdout, result.stderr, result.returncode), 1, f"in {folder} (", "set TMPDIR")
    assert not list(folder.iterdir())


@pytest.mark.parametrize("is_terminal", [True, False])
def test_slow_unpacking_shows_progress_on_a_terminal_only(dump, is_terminal):
    data = dump("hang").read_bytes()
    ours, theirs = pty.openpty() if is_terminal else os.pipe()
    with subprocess.Popen(
        [*COMMAND, "/dev/stdin"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=theirs
    ) as run:
        run.stdin.write(data[: 3 << 20])
        time.sleep(0.4)
        out, _ = run.communicate(data[3 << 20 :])
    shown = os.read(ours, 4096) if select.select([ours], [], [], is_terminal)[0] else b""
    os.close(ours)
    os.close(theirs)
    assert out.endswith(b"16 of 16 rows\n")
    if is_terminal:
        assert shown.endswith(b" of at least 11 MB\r\x1b[K")
    else:
        assert not shown
