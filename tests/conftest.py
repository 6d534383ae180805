import lzma
import os
import shutil
import signal

import pytest

from cudainfo.recorder.building import library
from cudainfo.recorder.finding import record_beside

pytest.register_assert_rewrite("support")

from support import DUMPS, MORE_DUMPS, WHOLE_DUMPS  # noqa: E402

# A shell's background job ignores Ctrl-C, and nohup a hangup. The programs that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)


@pytest.fixture(scope="session")
def dump(tmp_path_factory):
    """Gives the path of a dump, unpacked, by its name."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base) / "dumps"
    folder.mkdir(exist_ok=True)

    def unpacked(name):
        if name in WHOLE_DUMPS and name not in DUMPS:
            pytest.skip(f"the {name} dump is not shipped with the samples, and is not in {MORE_DUMPS}")
        path = folder / name
        if not path.exists():
            partial = folder / f"{name}.{os.getpid()}"
            with lzma.open(DUMPS[name]) as packed, partial.open("wb") as plain:
                shutil.copyfileobj(packed, plain)
            if record := record_beside(str(DUMPS[name])):
                shutil.copy(record, f"{partial}.record")
                os.rename(f"{partial}.record", f"{path}.record")
            partial.rename(path)
        return path

    return unpacked


@pytest.fixture(scope="session")
def built_recorder(tmp_path_factory):
    """A cache that holds nothing else, to spare each test the compiler."""
    cache = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(cache))
        library()
    return cache


@pytest.fixture(autouse=True)
def settings(tmp_path, monkeypatch, built_recorder):
    """Keeps every test away from the user's own bookmarks, state and cache, and gives the folder that stands in."""
    folder = tmp_path / "settings"
    for variable in ("XDG_CONFIG_HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(variable, str(folder))
    monkeypatch.setenv("XDG_CACHE_HOME", str(shutil.copytree(built_recorder, tmp_path / "cache")))
    return folder / "cudainfo"
