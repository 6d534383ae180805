import pytest
from running import CLEAN, STAND_IN


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    debugger = tmp_path / "cuda-gdb"
    debugger.write_text(f'#!/bin/sh\nexec {STAND_IN[0]} {STAND_IN[1]} "$@"\n')
    debugger.chmod(0o755)
    monkeypatch.setenv("CUDAINFO_GDB", str(debugger))
    monkeypatch.setitem(CLEAN, "CUDAINFO_GDB", str(debugger))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
