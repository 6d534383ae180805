"""A pipeline of real NCCL ranks that share one GPU, under torchrun. Rank 2 is absent from the fourth step.

With the argument `ctypes`, it calls NCCL itself, as vLLM does.
"""

import ctypes
import os
import sys
import time

rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
# NCCL refuses two ranks on one GPU unless it takes them for different machines.
os.environ |= {
    "NCCL_HOSTID": f"node{rank}",
    "NCCL_SOCKET_IFNAME": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "NCCL_NVLS_ENABLE": "0",
}

import torch  # noqa: E402
from torch import distributed  # noqa: E402

FLOAT, SUM = 7, 0


class UniqueId(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_byte * 128),)


class Direct:
    def __init__(self):
        self.nccl, self.communicator, ids = ctypes.CDLL("libnccl.so.2"), ctypes.c_void_p(), [UniqueId()]
        if rank == 0:
            assert not self.nccl.ncclGetUniqueId(ctypes.byref(ids[0]))
        distributed.broadcast_object_list(ids)
        assert not self.nccl.ncclCommInitRank(ctypes.byref(self.communicator), size, ids[0], rank)

    def call(self, name, tensors, last):
        buffers, count = (ctypes.c_void_p(each.data_ptr()) for each in tensors), ctypes.c_size_t(tensors[0].numel())
        assert not self.nccl[name](*buffers, count, FLOAT, last, self.communicator, None)

    def send(self, tensor, peer):
        self.call("ncclSend", [tensor], peer)

    def recv(self, tensor, peer):
        self.call("ncclRecv", [tensor], peer)

    def all_reduce(self, tensor):
        self.call("ncclAllReduce", [tensor, tensor], SUM)


activations = torch.ones(1 << 16, device="cuda")
if sys.argv[1] == "ctypes":
    distributed.init_process_group("gloo")
    world = Direct()
else:
    distributed.init_process_group("nccl", device_id=torch.device("cuda", 0))
    world = distributed
for step in range(5):
    if (step, rank) == (3, 2):
        time.sleep(1000)
    if rank > 0:
        world.recv(activations, rank - 1)
        torch.cuda.synchronize()
    if rank < size - 1:
        world.send(activations, rank + 1)
    world.all_reduce(activations)
    torch.cuda.synchronize()
