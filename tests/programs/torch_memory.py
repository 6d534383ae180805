"""Allocates as a training job does, writes PyTorch's own account of it to a file, and hangs with work queued."""

import json
import sys

import torch

kept = [torch.empty(size, dtype=torch.uint8, device="cuda") for size in (100, 3 << 20, 50 << 20, 300 << 20, 70 << 20)]
square = torch.ones(256, 256, device="cuda")
del kept[3]
torch.cuda.empty_cache()
pinned = torch.empty(12345, dtype=torch.uint8, pin_memory=True)
# Loading a kernel would wait for the one that sleeps.
(square @ square).sum().item()
square.sin_()
torch.cuda._sleep(1)
segments = [(segment["address"], segment["total_size"]) for segment in torch.cuda.memory_snapshot()]
with open(sys.argv[1], "w") as file:
    json.dump({"segments": segments, "pinned": pinned.data_ptr()}, file)
torch.cuda._sleep(1 << 40)
square.sin_()
print("launched", flush=True)
torch.cuda.synchronize()
