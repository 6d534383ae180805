"""Real NCCL ranks that share one GPU, under torchrun. In the fourth step, rank 2 goes wrong as the argument says."""

import ctypes
import os
import sys
import time

rank, mode = int(os.environ["RANK"]), sys.argv[1]
# NCCL refuses two ranks on one GPU unless it takes them for different machines.
os.environ |= {
    "NCCL_HOSTID": f"node{rank}",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "NCCL_NVLS_ENABLE": "0",
}

import torch  # noqa: E402
from torch import distributed  # noqa: E402

distributed.init_process_group("nccl", device_id=torch.device("cuda", 0))
pairs = [distributed.new_group([first, first + 1]) for first in (0, 2)]
gradients = torch.ones(1 << 16, device="cuda")
for step in range(5):
    odd = mode if (step, rank) == (3, 2) else None
    if odd in ("absent", "subgroup"):
        time.sleep(1000)  # Absent
    if odd == "exit":
        ctypes.CDLL(None)._exit(0)
    if odd == "fault":
        gradients[torch.full((1,), 1 << 20, device="cuda")].item()
    if odd == "spin":
        torch.cuda._sleep(1 << 42)
    if mode == "subgroup":
        distributed.all_reduce(gradients, group=pairs[rank // 2])
        torch.cuda.synchronize()
    if odd == "other_op":
        distributed.all_gather_into_tensor(gradients.new_empty(4 << 16), gradients)
    else:
        distributed.all_reduce(gradients[: 1 << (15 if odd == "other_size" else 16)])  # The all-reduce
    torch.cuda.synchronize()
distributed.destroy_process_group()
sys.exit(mode == "other_size")
