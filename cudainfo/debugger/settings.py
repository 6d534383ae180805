"""The settings under `set cudainfo` and `show cudainfo`."""

from __future__ import annotations

import gdb


class _Prefix(gdb.Command):  # type: ignore[misc]
    """How cudainfo runs warps while others are held."""

    def __init__(self, verb: str) -> None:
        super().__init__(f"{verb} cudainfo", gdb.COMMAND_RUNNING, gdb.COMPLETE_NONE, True)
        self._verb = verb

    def invoke(self, line: str, from_tty: bool) -> None:
        if line or self._verb == "set":
            raise gdb.GdbError("cudainfo has two settings: `set cudainfo engine` and `set cudainfo loop-bounds`.")
        gdb.execute("show cudainfo engine")
        gdb.execute("show cudainfo loop-bounds")


class _Choice(gdb.Parameter):  # type: ignore[misc]
    def __init__(self, name: str, subject: str, choices: dict[str, str]) -> None:
        self.set_doc, self.show_doc = f"Set {subject}.", f"Show {subject}."
        self.__doc__ = "\n".join(f"{choice}: {meaning}" for choice, meaning in choices.items())
        super().__init__(f"cudainfo {name}", gdb.COMMAND_RUNNING, gdb.PARAM_ENUM, list(choices))
        self.value = next(iter(choices))


def register() -> None:
    _Prefix("set")
    _Prefix("show")
    engines = {"auto": "at full speed where this cuda-gdb allows it", "stepping": "with stepi, exactly and slowly"}
    _Choice("engine", "how warps are run while others are held", engines)
    bounds = {
        "waits": "loops that may wait for another warp, and others until their registers show progress",
        "all": "every loop, so that Ctrl-C always works, at about 10 rounds a second",
        "none": "no loop, so that one that never ends hangs the debugger",
    }
    _Choice("loop-bounds", "which loops are stopped in each round while warps are held", bounds)
