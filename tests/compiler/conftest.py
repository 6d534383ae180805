"""Programs that run under the real recorder, with driver.c and nccl.c in the places of the driver and of NCCL."""

import os
import shutil
import subprocess

import pytest
from support import TEST_PROGRAMS, missing

from cudainfo.recorder.preloading import with_recorder
from cudainfo.recorder.reading import read_record


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """nvcc only passes these on to the C compiler, with the way to the real cuda.h."""
    folder, nvcc = tmp_path_factory.mktemp("driver"), shutil.which("nvcc") or missing("nvcc")
    library, linked = "-shared -Xcompiler -fPIC", f"-DLINKED -L{folder} -l:libcuda.so.1"
    recipes = {
        "libcuda.so.1": f"{library} -Xlinker -soname=libcuda.so.1,-Bsymbolic",
        "libnccl.so.2": f"{library} {linked} -Xlinker -soname=libnccl.so.2",
        "libcudadebugger.so.1": library,
        "hook.so": f"{library} -DHOOK",
        "loading": "",
        "own_names.so": f"{library} -DOWN_NAMES",
        "plugin.so": f"{library} {linked}",
        "linked": linked,
        "sealed": f"{linked} -Xlinker -z,now,-z,relro -Xcompiler -fno-plt",
        "fixed": f"{linked} -Xcompiler -fno-pie,-no-pie",
        "thread": f"{linked} -Xcompiler -fsanitize=thread",
        "address": f"{linked} -Xcompiler -fsanitize=address",
    }
    stand_ins = {"libcuda.so.1": "driver.c", "libnccl.so.2": "nccl.c", "libcudadebugger.so.1": "dumper.c"}
    for name, flags in recipes.items():
        source = TEST_PROGRAMS / stand_ins.get(name, "driver_user.c")
        command = [nvcc, "-cudart=none", "-o", folder / name, source, *flags.split(), "-ldl", "-lpthread"]
        subprocess.run([*command, "-Xlinker", f"-rpath={folder}"], check=True)
    return folder


@pytest.fixture
def recorded(built, tmp_path):
    """Runs a program, and gives its result and the records, the program's own first."""

    def start(name, *words, variables=None, **options):
        theirs = {**os.environ, **(variables or {})}
        environment = theirs | with_recorder(theirs, lambda: str(tmp_path))
        result = subprocess.run([built / name, *words], env=environment, capture_output=True, text=True, **options)
        records = map(read_record, map(str, tmp_path.glob("*.record")))
        return result, sorted(records, key=lambda record: record.started)

    return start
