"""PyTorch faults that come long after their launch. Each marked line is the one that its mode should name."""

import sys
import time

import torch
from torch import nn

mode = sys.argv[1]
tokens, positions = nn.Embedding(500, 256).cuda(), nn.Embedding(64, 256).cuda()
encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(256, 4, 512, batch_first=True), 4).cuda()


def step(length=64, label=0):
    hidden = tokens(torch.randint(500, (16, length), device="cuda"))
    hidden = hidden + positions(torch.arange(length, device="cuda"))  # position
    labels = torch.full((16,), label, device="cuda")
    nn.functional.cross_entropy(encoder(hidden).mean(1), labels).backward()  # label


for _ in range(5):
    step()
torch.cuda.synchronize()
began = time.perf_counter()
if mode == "speed":
    for _ in range(300):
        step()
if mode in ("position", "label"):
    step(length=64 + (mode == "position"), label=256 * (mode == "label"))
if mode == "compiled":
    pick = torch.compile(lambda table, rows: table[rows] * 2)
    pick(torch.ones(8, 8, device="cuda"), torch.full((4,), 99, device="cuda"))  # compiled
if mode == "graph":
    big, doubled = torch.ones(2, 1 << 24, device="cuda")[0], torch.empty(1 << 24, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        torch.add(big, big, out=doubled)  # graph
    del big
    torch.cuda.empty_cache()
    graph.replay()
torch.cuda.synchronize()
print(time.perf_counter() - began)
