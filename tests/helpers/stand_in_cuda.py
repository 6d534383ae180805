"""Calls driver.c and nccl.c through ctypes, as vLLM calls NCCL. STAND_INS names their folder."""

import ctypes
import itertools
import os
import time
from contextlib import contextmanager
from ctypes import byref, c_size_t, c_uint64, c_void_p

driver = ctypes.CDLL(f"{os.environ['STAND_INS']}/libcuda.so.1")
nccl = ctypes.CDLL(f"{os.environ['STAND_INS']}/libnccl.so.2")
CAPTURING = 0xCA
FLOAT = 7
FOR_LONG = 10**6
_names, _pauses = {}, itertools.count()


class UniqueId(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_char * 128)]


def begin(context=0xC0, address=0x1000):
    driver.pretend(c_uint64(context), c_uint64(address))
    driver.cuInit(0)


def launch(name, blocks=1, threads=1, stream=0, values=(), shared=0):
    kernel = _names.setdefault(name, name.encode())
    pointers = (c_void_p * len(values))(*map(ctypes.addressof, values)) if values else None
    driver.cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, shared, c_void_p(stream), pointers, None)


def launch_together(name, blocks=1, threads=1, stream=0):
    kernel = _names.setdefault(name, name.encode())
    driver.cuLaunchCooperativeKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, c_void_p(stream), None)


def fill(address, count, stream=0):
    launch("_Z4fillPfil", 4, 256, stream, (address, ctypes.c_int(count), ctypes.c_long(-(1 << 36))), shared=512)


def variable(name):
    return ctypes.c_int.in_dll(driver, name)


@contextmanager
def taking(milliseconds):
    """Each piece of work that is queued meanwhile takes that long."""
    variable("work_time").value = milliseconds
    yield
    variable("work_time").value = 0


def finish():
    """Lets all work end."""
    variable("time_skipped").value += 10 * FOR_LONG


def pause():
    """Waits for the test; see watched_job.py."""
    os.write(1, b"paused\n")
    signal = f"go-{next(_pauses)}"
    while not os.path.exists(signal):
        time.sleep(0.01)


def replay(graph=None):
    driver.cuGraphLaunch(graph, None)


class Node(ctypes.Structure):
    """CUgraphNodeParams, as for a kernel. A child's graph lies where the function does."""

    _fields_ = [
        *(("type", ctypes.c_int * 4), ("function", c_void_p), ("shape", ctypes.c_uint * 7)),
        *(
            ("values", ctypes.POINTER(c_void_p)),
            ("extra", c_void_p),
            ("kernel", ctypes.c_char_p),
            ("rest", c_uint64 * 24),
        ),
    ]


def kernel_node(name, blocks=1, threads=1, values=()):
    pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
    node = Node(shape=(blocks, 1, 1, threads, 1, 1, 0), values=pointers, kernel=_names.setdefault(name, name.encode()))
    node.kept = values
    return node


def add(node):
    driver.cuGraphAddNode_v2(byref(c_void_p()), None, None, None, c_size_t(0), byref(node))
    return node


def graph_of(*nodes):
    graph = (c_void_p * (len(nodes) + 1))(*map(ctypes.addressof, nodes))
    graph.kept = nodes
    return graph


def instantiate(*nodes):
    driver.cuGraphInstantiateWithFlags(byref(c_void_p()), graph := graph_of(*nodes), c_uint64(0))
    return graph


def synchronize():
    driver.cuCtxSynchronize()


def allocate(size):
    driver.cuMemAlloc_v2(byref(address := c_uint64()), c_size_t(size))
    return address


def free(address):
    driver.cuMemFree_v2(address)


def reserve(address, size):
    driver.cuMemAddressReserve(byref(c_uint64()), c_size_t(size), c_size_t(0), c_uint64(address), c_uint64(0))


def map_at(address, size):
    driver.cuMemMap(c_uint64(address), c_size_t(size), c_size_t(0), c_uint64(1), c_uint64(0))


def use_no_kernels(in_thread=False):
    """As with NCCL_CTA_POLICY_ZERO: from now on, a collective makes its stream wait for values."""
    ctypes.c_int.in_dll(nccl, "policy").value = 2 if in_thread else 1


def join(size, rank, name="world"):
    nccl.ncclCommInitRank(byref(communicator := c_void_p()), size, UniqueId(name.encode()), rank)
    return communicator


def split(parent, color, key, is_blocking=True):
    nccl.ncclGroupStart()
    nccl.ncclCommSplit(parent, color, key, byref(communicator := c_void_p()), None if is_blocking else b"")
    nccl.ncclGroupEnd()
    return communicator


def all_reduce(communicator, count=1 << 16, kind=FLOAT, reduction=0, stream=0):
    nccl.ncclAllReduce(None, None, c_size_t(count), kind, reduction, communicator, c_void_p(stream))


def all_gather(communicator, count=1 << 16):
    nccl.ncclAllGather(None, None, c_size_t(count), FLOAT, communicator, None)


def all_reduce_configured(communicator, count=1 << 16):
    nccl.ncclAllReduceConfig(None, None, c_size_t(count), FLOAT, 0, communicator, None, None)


def signal(communicator):
    """The recorder has no hook for it."""
    nccl.ncclSignal(0, 0, 0, 0, communicator, None)


def send(communicator, peer, count=8):
    nccl.ncclSend(None, c_size_t(count), FLOAT, peer, communicator, None)


def receive(communicator, peer, count=8):
    nccl.ncclRecv(None, c_size_t(count), FLOAT, peer, communicator, None)
