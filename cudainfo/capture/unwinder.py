"""A program that prints the native stacks of a process's threads as JSON: unwinder.py LIBDW PID [SPARED_THREAD...]

elfutils' libdw does the unwinding. Debuggers stop every thread for that, which makes calls such as epoll_wait fail.
Here a sleeping thread is read through /proc. One is stopped only if that is not enough, and its call would resume.
As a process of its own, it lets go of a stopped thread even if it is killed. It imports nothing of cudainfo.
"""

from __future__ import annotations

import ctypes
import errno
import json
import os
import re
import signal
import struct
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from ctypes import CFUNCTYPE, POINTER, byref, c_bool, c_char_p, c_int, c_long, c_size_t, c_uint64, c_void_p
from typing import Any, NamedTuple

_MOST_THREADS, _MOST_FRAMES, _STACK_BYTES, _RED_ZONE = 512, 128, 1 << 18, 128
_LOOKS, _LOOK_SECONDS = 8, 0.003
_GETREGS, _SETREGS, _DETACH, _SEIZE, _INTERRUPT = 12, 13, 17, 0x4206, 0x4207
_ANY_THREAD, _RESTART_UNLESS_HANDLED = 0x40000000, -514
# x86-64. DWARF numbers the registers otherwise than ptrace does.
_SP, _PC, _RESULT, _CALL = 7, 16, 10, 15
_IN_PTRACE = (10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16)
_CLOSE, _FUTEX = 3, 202
_RESUMING = {7, 23, 24, 34, 35, 61, 130, _FUTEX, 219, 230, 247, 270, 271}
"""poll, select, sched_yield, pause, nanosleep, wait4, sigsuspend, futex, restart_syscall, and their variants."""
_MUTEX_OWNER = 8

_libc = ctypes.CDLL(None, use_errno=True)


class _Look(NamedTuple):
    sleeps: int
    """How often the thread has gone to sleep."""
    words: list[int]
    """Its system call or -1, any arguments, its stack pointer and its PC. Empty while it runs."""


class _Context(NamedTuple):
    registers: dict[int, int]
    start: int
    stack: bytes


class _Process:
    def __init__(self, pid: int) -> None:
        self.pid, self.memory = pid, os.open(f"/proc/{pid}/mem", os.O_RDONLY)
        with open(f"/proc/{pid}/maps", "rb") as maps:
            self._ranges = [(int(a, 16), int(b, 16)) for a, b in re.findall(rb"(?m)^(\w+)-(\w+) rw.p", maps.read())]

    def text(self, thread: int, name: str) -> str:
        with open(f"/proc/{self.pid}/task/{thread}/{name}", errors="replace") as file:
            return file.read()

    def status(self, thread: int, key: str) -> int | None:
        found = re.search(rf"(?m)^{key}:.*?(\d+)$", self.text(thread, "status"))
        return int(found[1]) if found else None

    def look(self, thread: int) -> _Look:
        words = [int(word, 0) for word in self.text(thread, "syscall").split() if word != "running"]
        return _Look(self.status(thread, "voluntary_ctxt_switches") or 0, words)

    def facts(self, thread: int) -> dict[str, object]:
        (call, *arguments), owner = self.look(thread).words or [-1], b""
        with suppress(OSError):
            owner = os.pread(self.memory, 4, arguments[0] + _MUTEX_OWNER) if call == _FUTEX else b""
        return {
            # In a container, the process knows its threads by other numbers.
            "id": self.status(thread, "NSpid") or thread,
            "name": self.text(thread, "comm").strip(),
            "is_main": thread == self.pid,
            "is_asleep": call >= 0,
            "owner": int.from_bytes(owner, "little"),
        }

    def context(self, registers: dict[int, int]) -> _Context:
        """Keeps within the stack's mapping, since the next may be a device's."""
        pointer = registers[_SP]
        low, high = next(((low, high) for low, high in self._ranges if low <= pointer < high), (pointer, pointer))
        start = max(low, pointer - _RED_ZONE)
        return _Context(registers, start, os.pread(self.memory, min(high - start, _STACK_BYTES), start))

    def asleep(self, thread: int) -> _Context | None:
        """The kernel tells only two registers, which is enough unless a frame is found by a third."""
        for _ in range(_LOOKS):
            if (look := self.look(thread)).words:
                context = self.context({_SP: look.words[-2], _PC: look.words[-1]})
                if self.look(thread) == look:
                    return context
        return None

    def stopped(self, thread: int, looks: list[_Look]) -> _Context | None:
        """Stops the thread while its stack is copied, if it has only computed or been in calls that resume."""
        looks = [*looks, self.look(thread)]
        is_moving = not looks[-1].words and looks[-1].sleeps != looks[0].sleeps
        if is_moving or any(look.words and look.words[0] not in _RESUMING for look in looks):
            return None
        # Unlike an attach, this sends no signal.
        _trace(_SEIZE, thread)
        _trace(_INTERRUPT, thread)
        stop = os.waitid(os.P_PID, thread, os.WSTOPPED | os.WEXITED | os.WNOWAIT | _ANY_THREAD)
        event, number = divmod(stop.si_status if stop else 0, 256)
        try:
            _trace(_GETREGS, thread, values := (c_long * 27)())
            # It entered a call in the instant since the last look.
            is_cut_off = values[_RESULT] == -errno.EINTR and values[_CALL] not in (-1, _CLOSE)
            if is_cut_off and event and number == signal.SIGTRAP:
                values[_RESULT] = _RESTART_UNLESS_HANDLED
                _trace(_SETREGS, thread, values)
            return self.context({at: values[place] % (1 << 64) for at, place in enumerate(_IN_PTRACE)})
        finally:
            # A signal that came first is passed on.
            _trace(_DETACH, thread, c_long(0 if event else number))


def _trace(request: int, thread: int, data: object = None) -> None:
    if _libc.ptrace(c_long(request), c_long(thread), None, data) < 0:
        raise OSError(ctypes.get_errno(), "ptrace")


class _Unwinder:
    def __init__(self, library: str, pid: int) -> None:
        self._dw = dw = ctypes.CDLL(library)
        for name in ("dwfl_begin", "dwfl_addrmodule", "dwfl_module_getelf", "dwfl_module_eh_cfi"):
            getattr(dw, name).restype = c_void_p
        dw.dwfl_module_info.restype = c_char_p
        self._kept: list[object] = []
        # Separate debug files are not looked for, since that can go to the network.
        finders = self._table(dw.dwfl_linux_proc_find_elf, CFUNCTYPE(c_int)(lambda: -1), None, None)
        self._session = c_void_p(dw.dwfl_begin(finders))
        state = self._table(
            CFUNCTYPE(c_int)(lambda: 0),
            CFUNCTYPE(c_bool)(lambda: True),
            CFUNCTYPE(c_bool, c_void_p, c_uint64, POINTER(c_uint64))(self._read),
            CFUNCTYPE(c_bool, c_void_p)(self._set_registers),
            None,
            None,
        )
        failed = dw.dwfl_linux_proc_report(self._session, pid) or dw.dwfl_report_end(self._session, None, None)
        if failed or not dw.dwfl_attach_state(self._session, None, pid, state, None) & 0xFF:
            sys.exit("libdw cannot read the process's files")

    def _table(self, *functions: Any) -> object:
        self._kept += functions, (c_void_p * len(functions))(*(ctypes.cast(each, c_void_p) for each in functions))
        return self._kept[-1]

    def _read(self, _session: int, address: int, word: Any) -> bool:
        if is_held := 0 <= (at := address - self._context.start) <= len(self._context.stack) - 8:
            (word[0],) = struct.unpack_from("Q", self._context.stack, at)
        return is_held

    def _set_registers(self, thread: int) -> bool:
        for number, value in self._context.registers.items():
            self._dw.dwfl_thread_state_registers(c_void_p(thread), number, 1, byref(c_uint64(value)))
        return True

    def stack(self, context: _Context | None) -> tuple[list[tuple[str, int]], bool]:
        """Returns each frame's file and the offset of its return address, and whether the outermost was reached."""
        calls: list[int] = []

        def visit(frame: int) -> bool:
            pc, is_exact = c_uint64(), c_bool()
            self._dw.dwfl_frame_pc(c_void_p(frame), byref(pc), byref(is_exact))
            calls.append(pc.value - (not is_exact.value))
            return len(calls) >= _MOST_FRAMES

        if context:
            self._context = context
            self._dw.dwfl_getthread_frames(self._session, 1, CFUNCTYPE(c_int, c_void_p)(visit), None)
        frames, module, bias = [], c_void_p(), c_uint64()
        for call in calls:
            module = c_void_p(self._dw.dwfl_addrmodule(self._session, c_uint64(call)))
            if module and self._dw.dwfl_module_getelf(module, byref(bias)):
                frames.append((os.fsdecode(self._dw.dwfl_module_info(module, *[None] * 7)), call + 1 - bias.value))
        return frames, len(calls) >= _MOST_FRAMES or (bool(module) and self._has_no_caller(module, calls[-1]))

    def _has_no_caller(self, module: c_void_p, call: int) -> bool:
        bias, frame, rule, length, room = c_uint64(), c_void_p(), c_void_p(), c_size_t(), (c_uint64 * 12)()
        table = c_void_p(self._dw.dwfl_module_eh_cfi(module, byref(bias)))
        if not table or self._dw.dwarf_cfi_addrframe(table, c_uint64(call - bias.value), byref(frame)):
            return False
        failed = self._dw.dwarf_frame_register(frame, _PC, room, byref(rule), byref(length))
        return not failed and bool(rule) and not length.value


def _for_living(threads: list[int], read: Callable[[int], Any]) -> dict[int, Any]:
    found = {}
    for thread in threads:
        with suppress(FileNotFoundError, ProcessLookupError):
            found[thread] = read(thread)
    return found


def _threads(library: str, pid: int, spared: set[int]) -> list[dict[str, object]]:
    process, unwinder = _Process(pid), _Unwinder(library, pid)
    threads = sorted(map(int, os.listdir(f"/proc/{pid}/task")), key=lambda each: (each != pid, each))[:_MOST_THREADS]
    facts = _for_living(threads, process.facts)
    stacks = _for_living(list(facts), lambda thread: unwinder.stack(process.asleep(thread)))
    cut_short = [thread for thread, (_, is_whole) in stacks.items() if not is_whole]
    looks: dict[int, list[_Look]] = {thread: [] for thread in cut_short if facts[thread]["id"] not in spared}
    for _ in range(_LOOKS if looks else 0):
        _for_living(list(looks), lambda thread: looks[thread].append(process.look(thread)))
        time.sleep(_LOOK_SECONDS)
    for thread, seen in looks.items():
        # It may have ended, or a debugger may have it.
        with suppress(OSError):
            if context := process.stopped(thread, seen):
                stacks[thread] = unwinder.stack(context)
    return [facts[thread] | {"frames": frames, "is_whole": is_whole} for thread, (frames, is_whole) in stacks.items()]


if __name__ == "__main__":
    # Ctrl-Z would otherwise keep a thread stopped.
    signal.signal(signal.SIGTSTP, signal.SIG_IGN)
    try:
        print(json.dumps(_threads(sys.argv[1], int(sys.argv[2]), set(map(int, sys.argv[3:])))))
    except OSError as error:
        sys.exit(str(error))
