"""Trains and captures a graph, then writes PyTorch's own account of its tensors to a file and fails an assert.

The host is ahead by then: the kernel's index has been freed, and another tensor has its address.
"""

import json
import sys

import torch

model = torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True).cuda()
model(torch.randn(8, 16, 64, device="cuda")).sum().backward()
named = {
    "counted": torch.arange(1000, device="cuda"),
    "copied": torch.ones(3, 7, dtype=torch.int16).cuda(),
    "image": torch.empty(2, 3, 4, 5, device="cuda", dtype=torch.bfloat16, memory_format=torch.channels_last),
    "large": torch.empty(50, 1 << 20, device="cuda", dtype=torch.uint8),
    "table": torch.ones(1024, 512, device="cuda"),
}


def look_up(row):
    rows = torch.full((77,), row, device="cuda")
    named["found"] = named["table"][rows]
    del rows
    named["later"] = torch.zeros(154, dtype=torch.int32, device="cuda")


# Loading a kernel would wait for the one that sleeps.
look_up(1), torch.cuda._sleep(1), torch.cuda.synchronize()
del named["found"], named["later"]
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    named["pooled"] = named["table"] + 1
    if "graph" in sys.argv:
        look_up(5000)
torch.cuda._sleep(1 << 30)
graph.replay() if "graph" in sys.argv else look_up(5000)

# The gradient of a bias is a view.
named |= {name: each.grad for name, each in model.named_parameters() if each.dim() == 2}
told = {
    "tensors": [(t.data_ptr(), str(t.dtype)[6:], t.shape, t.untyped_storage().nbytes()) for t in named.values()],
    "allocated": torch.cuda.memory_allocated(),
}
if torch.cuda.get_allocator_backend() == "native":
    blocks = [block for segment in torch.cuda.memory._snapshot()["segments"] for block in segment["blocks"]]
    told["blocks"] = [
        (b["address"], b["size"], b["requested_size"]) for b in blocks if b["state"] == "active_allocated"
    ]
with open(sys.argv[1], "w") as file:
    json.dump(told, file)
torch.cuda.synchronize()
