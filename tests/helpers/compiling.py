"""Compiles cubins, and reads them with NVIDIA's disassembler."""

import re
import shutil
import subprocess
import sysconfig
from functools import cache
from pathlib import Path

import pytest
from support import missing

from cudainfo.sass.instruction import decode

LISTING = re.compile(
    r"^(?P<label>\.L_\w+):|/\*(?P<pc>\w{4,})\*/\s+(?P<guard>@\S+ )?(?P<text>.*?)\s*;\s*"
    r"/\* 0x(?P<low>\w+) \*/\s*/\* 0x(?P<high>\w+) \*/",
    re.MULTILINE,
)


@cache
def known_to_nvcc():
    nvcc = shutil.which("nvcc") or missing("nvcc")
    return subprocess.run([nvcc, "--list-gpu-code"], capture_output=True, text=True).stdout.split()


def require_target(version):
    if f"sm_{version}" not in known_to_nvcc():
        # CI's nvcc is 13.0.
        if version == 107:
            pytest.skip("NOT TESTED: this nvcc is older than sm_107")
        missing(f"an nvcc that knows sm_{version}")


def compile_cubin(source, folder, version, *flags):
    require_target(version)
    subprocess.run(["nvcc", "-cubin", f"-arch=sm_{version}", "-o", folder / "a.cubin", source, *flags], check=True)
    return folder / "a.cubin"


def disassemble(cubin, version):
    """Our decoding and nvdisasm's text of each instruction, with labels turned into distances."""
    packaged = next(Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin/nvdisasm"), None)
    tool = packaged or shutil.which("nvdisasm") or missing("nvdisasm")
    listing = subprocess.run([tool, "-c", "-hex", cubin], capture_output=True, text=True, check=True).stdout
    matches = list(LISTING.finditer(listing))
    labels, following = {}, None
    for match in reversed(matches):
        if match["label"]:
            labels[match["label"]] = following
        else:
            following = int(match["pc"], 16)
    for match in matches:
        if not match["label"]:
            target = re.search(r"`\((\.L_\w+)\)", match["text"])
            distance = labels[target[1]] - int(match["pc"], 16) - 16 if target else None
            yield decode(int(match["high"] + match["low"], 16), version), match["guard"], match["text"], distance
