"""`pytest --cudainfo`. Every pytest run loads this module, so it only declares the options. See docs/ci.md."""

from __future__ import annotations

from collections.abc import Iterator

import pytest

ALLOWING_MARK = "allow_gpu_faults"
_CHECKS = {
    "guard": {"end": "make overruns and stale pointers fault", "start": "guard the other end"},
    "nan": {"nan": "fail at the first launch that makes a NaN", "inf": "or an infinity"},
}


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("cudainfo", "GPU faults (each of these options implies --cudainfo)").addoption
    add("--cudainfo", action="store_true", help="explain a test's GPU fault, and go on in a fresh process")
    # Each value is an option of its own, since an optional value would swallow the path that follows.
    for check, modes in _CHECKS.items():
        for at, (mode, text) in enumerate(modes.items()):
            flags = [f"--cudainfo-{check}={mode}"] if at else [f"--cudainfo-{check}", f"--cudainfo-{check}={mode}"]
            add(*flags, action="store_const", const=mode, dest=f"cudainfo_{check}", help=text)
    add("--cudainfo-ignore", action="append", metavar="WHAT", help="pass over the NaNs of this kernel or FILE:LINE")
    add("--cudainfo-kernel-timeout", metavar="TIME", help="dump and fail a test whose kernel has run for this long")
    add("--cudainfo-output", metavar="DIR", help="put dumps and reports here, instead of in cudainfo-DATE-TIME-PID")
    add("--cudainfo-full", action="store_true", help="dump all of the GPU's memory too")
    add("--cudainfo-no-source", action="store_true", help="quote no source file in the reports")


def _is_asked_for(config: pytest.Config) -> bool:
    return any(value for name, value in vars(config.option).items() if name.partition("_")[0] == "cudainfo")


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Iterator[None]:
    """Comes before xdist reads its options."""
    if _is_asked_for(config) and not hasattr(config, "workerinput") and not config.option.collectonly:
        from cudainfo.pytest_plugin.options import checked_options, use_workers

        use_workers(config)
        from cudainfo.pytest_plugin.controller import Controller

        config.pluginmanager.register(Controller(config, checked_options(config)))
    yield


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{ALLOWING_MARK}: with --cudainfo, a GPU fault in a subprocess is no failure")
    if given := getattr(config, "workerinput", {}).get("cudainfo"):
        from cudainfo.pytest_plugin.worker import Worker

        config.pluginmanager.register(Worker(ALLOWING_MARK, **given))
