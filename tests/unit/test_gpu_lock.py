"""Debuggers that share a GPU take turns, and none can hold the others up for good."""

import sys
import threading
import uuid
from subprocess import PIPE, Popen

import pytest
from support import ROOT

from cudainfo.freeze import gpu_lock
from cudainfo.freeze.gpu_lock import GpuLock


@pytest.fixture
def bus():
    return uuid.uuid4().hex


def test_it_waits_for_the_holder_of_its_own_gpu_only(bus):
    events = []

    def call():
        with GpuLock(bus, 60).held() as has_lock:
            events.append(has_lock)

    with GpuLock(bus).held(), GpuLock(f"{bus}-other", 0).held() as has_other:
        (second := threading.Thread(target=call)).start()
        second.join(0.1)
        events.append("first ends")
    second.join()
    assert (events, has_other) == (["first ends", True], True)


def test_an_endless_call_is_waited_for_once(bus, monkeypatch):
    lock, naps, sleep = GpuLock(bus, 0.5), [], gpu_lock.time.sleep
    monkeypatch.setattr(gpu_lock.time, "sleep", lambda seconds: naps.append(sleep(seconds)))

    def attempt():
        naps.clear()
        with lock.held() as has_lock:
            return has_lock, bool(naps)

    for _ in range(2):
        with GpuLock(bus).held():
            assert [attempt(), attempt()] == [(False, True), (False, False)]
        assert attempt() == (True, False)


def test_a_debugger_that_is_killed_lets_go(bus):
    code = f"from {gpu_lock.__name__} import GpuLock\nwith GpuLock({bus!r}).held(): print(flush=True); input()"
    with Popen([sys.executable, "-c", code], stdin=PIPE, stdout=PIPE, cwd=ROOT) as other:
        other.stdout.readline()
        with GpuLock(bus, 0).held() as while_alive:
            other.kill()
    with GpuLock(bus, 0).held() as afterwards:
        assert (while_alive, afterwards) == (False, True)
