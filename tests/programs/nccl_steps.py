"""Real NCCL ranks on one GPU, under torchrun. The named file tells rank 2 to be even, late, slow or absent, or end."""

import itertools
import os
import sys
import time
from pathlib import Path

rank, orders = int(os.environ["RANK"]), Path(sys.argv[1])
# NCCL refuses two ranks on one GPU unless it takes them for different machines.
os.environ |= {"NCCL_HOSTID": f"node{rank}", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
os.environ["NCCL_NVLS_ENABLE"] = "0"

import torch  # noqa: E402
from torch import distributed  # noqa: E402

distributed.init_process_group("nccl", device_id=torch.device("cuda", 0))
ending = torch.zeros(1024, device="cuda")
for step in itertools.count():
    time.sleep(0.01)
    order = orders.read_text() if rank == 2 else None
    if order == "late":
        time.sleep(0.05)
    if order == "slow":
        torch.cuda._sleep(100_000_000)
    if order == "absent":
        time.sleep(float(sys.argv[2]))  # Absent
    # Only an asynchronous one has a stream of its own.
    if work := distributed.all_reduce(ending.fill_(order == "end"), async_op=step % 2):
        work.wait()
    if ending[0].item():
        break
distributed.destroy_process_group()
