"""Held-out, model-labelled silent errors in PyTorch, each with a correct twin: python FILE NAME fault|twin."""

from types import SimpleNamespace

import torch
from results import DEVICE, run_program
from torch import nn
from torch.nn import functional


def normal(*shape, dtype=torch.float32):
    return torch.randn(*shape).to(dtype).to(DEVICE)


def guard_prefetched_batch(wrong):
    """A batch from the copy stream is dropped, without record_stream, while the main stream has yet to read it."""
    hosts = [torch.randn(64, 3, 32, 32).pin_memory() for _ in range(2)]
    main, copying = torch.cuda.current_stream(), torch.cuda.Stream()
    warm = normal(64, 3, 32, 32) * 0.5
    with torch.cuda.stream(copying):
        batch = hosts[0].to(DEVICE, non_blocking=True)
    main.wait_stream(copying)
    if not wrong:
        batch.record_stream(main)
    torch.cuda._sleep(1_000_000_000)  # The previous step is still running.
    scaled = batch * 0.5  # named: guard_prefetched_batch
    del batch  # origin: guard_prefetched_batch
    with torch.cuda.stream(copying):
        following = hosts[1].to(DEVICE, non_blocking=True)
    torch.cuda.synchronize()
    return torch.cat([warm, scaled, following])


def guard_regrown_positions(wrong):
    """A table of positions is rebuilt for a longer context, and the graph that read the old one is replayed."""
    tokens, positions = normal(128, 256, dtype=torch.bfloat16), normal(128, 256, dtype=torch.bfloat16)

    def capture(table):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            output = tokens + table[:128]  # named: guard_regrown_positions
        return graph, output

    torch.add(tokens, positions)
    graph, output = capture(positions)
    graph.replay()
    torch.cuda.synchronize()
    positions = normal(512, 256, dtype=torch.bfloat16)  # origin: guard_regrown_positions
    if not wrong:
        graph, output = capture(positions)
    graph.replay()
    return output.clone()


def guard_one_based_columns(wrong):
    """The columns of a sparse matrix are counted from 1, as in the file that they came from."""
    nodes = 512
    features = torch.randint(-8, 8, (nodes, 256)).float().to(DEVICE)
    from_file = torch.stack([torch.arange(nodes) // 2 + 1, torch.arange(nodes) // 2 + 257], dim=1).flatten()
    columns = (from_file if wrong else from_file - 1).to(DEVICE)
    rows, ones = torch.arange(0, 2 * nodes + 1, 2, device=DEVICE), torch.ones(2 * nodes, device=DEVICE)
    adjacency = torch.sparse_csr_tensor(rows, columns, ones, (nodes, nodes))
    return adjacency @ features  # named: guard_one_based_columns


def guard_truncated_packing(wrong):
    """Packed keys are cut to a budget of tokens, but attention gets the offsets from before the cut."""
    budget = 256
    query, key, value = (normal(tokens, 4, 64, dtype=torch.half) for tokens in (48, budget, budget))
    query_starts = torch.tensor([0, 16, 32, 48], dtype=torch.int32, device=DEVICE)
    key_starts = torch.tensor([0, 90, 200, 310], dtype=torch.int32, device=DEVICE)
    if not wrong:
        key_starts = key_starts.clamp(max=budget)
    arguments = (query, key, value, query_starts, key_starts, 16, 110, 0.0, False, False)
    return torch.ops.aten._flash_attention_forward(*arguments)[0]  # named: guard_truncated_packing


def guard_borrowed_frame(wrong):
    """A wrapper passes a frame on by its array interface, and does not keep the frame's owner."""
    frame = torch.randint(256, (360, 640, 3), dtype=torch.uint8).to(DEVICE)
    wrapper = SimpleNamespace(__cuda_array_interface__=frame.__cuda_array_interface__, owner=None if wrong else frame)
    borrowed = torch.as_tensor(wrapper, device=DEVICE)
    del frame  # origin: guard_borrowed_frame
    torch.cuda.synchronize()
    pixels = borrowed.float()  # named: guard_borrowed_frame
    return pixels.mean(dim=2)


def nan_left_padding(wrong):
    """With padding on the left and a causal mask, the first queries may attend to nothing."""
    query, key, value = (normal(3, 48, 32, dtype=torch.bfloat16) for _ in range(3))
    place = torch.arange(48, device=DEVICE)
    is_token = place >= torch.tensor([0, 5, 17], device=DEVICE)[:, None]
    allowed = (place[:, None] >= place) & is_token[:, None, :]
    if not wrong:
        allowed |= place[:, None] == place
    scores = query @ key.mT / 32**0.5
    scores = scores.masked_fill(~allowed, -torch.inf)  # origin: nan_left_padding
    weights = scores.softmax(dim=-1)  # named: nan_left_padding
    return weights @ value


def nan_self_distance(wrong):
    """The distance of each embedding to itself is 0, where the root has no finite gradient."""
    embeddings = normal(40, 16).requires_grad_()
    differences = embeddings[:, None] - embeddings[None]
    squares = differences.square()  # named: nan_self_distance
    distances = (squares.sum(dim=-1) + (0 if wrong else 1e-12)).sqrt()  # origin: nan_self_distance
    distances.mean().backward()
    return embeddings.grad


def nan_unselected_branch(wrong):
    """where() hides the powers of black pixels from the result, but not from the gradient."""
    image = normal(3, 64, 64).sigmoid()
    image[:, :8] = 0
    image.requires_grad_()
    base = image if wrong else image.clamp(min=0.0031308)
    curved = base.pow(1 / 2.4)  # named: nan_unselected_branch
    encoded = torch.where(image > 0.0031308, 1.055 * curved - 0.055, 12.92 * image)
    functional.mse_loss(encoded, torch.full_like(encoded, 0.5)).backward()
    return image.grad


def nan_half_adam(wrong):
    """Adam's default epsilon is 0 in half precision, so that the rows without a gradient get 0 / 0."""
    table = nn.Embedding(200, 32).half().to(DEVICE)
    optimizer = torch.optim.Adam(table.parameters(), lr=1e-3, eps=1e-8 if wrong else 1e-4)
    for first in range(3):
        optimizer.zero_grad()
        table(torch.arange(first, 200, 4, device=DEVICE)).float().square().sum().backward()
        optimizer.step()  # named: nan_half_adam
    return table.weight


def nan_delayed_scale(wrong):
    """Activations are cast to fp8 with the scale of the step before, and without saturation."""
    batches = [normal(128, 256) * spread for spread in (1.0, 0.6, 2.5)]
    largest, restored = batches[0].abs().max() * 1.1, []
    for batch in batches:
        scale = 448 / largest
        scaled = batch * scale if wrong else (batch * scale).clamp(-448, 448)
        quantised = scaled.to(torch.float8_e4m3fn)  # named: nan_delayed_scale
        restored.append(quantised.float() / scale)
        largest = batch.abs().max() * 1.1
    return torch.stack(restored)


def nan_prompt_only_batch(wrong):
    """In a graph's third replay every label is ignored, and the mean is over no tokens."""
    logits, labels = normal(64, 100), torch.randint(100, (64,)).to(DEVICE)

    def loss_of_batch():
        if wrong:
            return functional.cross_entropy(logits, labels)  # named: nan_prompt_only_batch
        return functional.cross_entropy(logits, labels, reduction="sum") / (labels != -100).sum().clamp(min=1)

    loss_of_batch()
    graph, losses = torch.cuda.CUDAGraph(), []
    with torch.cuda.graph(graph):
        loss = loss_of_batch()
    for prompt in (10, 63, 64, 30):
        fresh = torch.randint(100, (64,))
        fresh[:prompt] = -100
        labels.copy_(fresh)
        graph.replay()
        losses.append(loss.clone())
    return torch.stack(losses)


def nan_masked_entropy(wrong):
    """A compiled entropy multiplies the probability 0 of a forbidden action by its logarithm."""

    @torch.compile
    def entropy(logits, is_legal):
        logarithms = logits.log_softmax(dim=-1)
        factors = logarithms if wrong else logarithms.masked_fill(~is_legal, 0)
        return -(logarithms.exp() * factors).sum(dim=-1)  # named: nan_masked_entropy

    is_legal = normal(256, 18) > -1
    is_legal[:, 0] = True
    logits = normal(256, 18).masked_fill(~is_legal, -torch.inf)  # origin: nan_masked_entropy
    return entropy(logits, is_legal)  # named: nan_masked_entropy


def nan_rounded_cosine(wrong):
    """Normals were normalised in single precision, so that some cosines are just above 1 in double."""
    normals = functional.normalize(normal(300, 3), dim=1).double()
    cosines = normals @ normals.T
    if not wrong:
        cosines.clamp_(-1, 1)
    angles = torch.acos(cosines)  # named: nan_rounded_cosine
    return angles.rad2deg().mean(dim=1)


def nan_raw_features(wrong):
    """Unscaled features overflow a layer under autocast. In the twin only the scaled gradients do, as is intended."""
    first, norm, head = nn.Linear(64, 128), nn.LayerNorm(128), nn.Linear(128, 8)
    nn.init.normal_(first.weight, std=0.5)
    layers = nn.ModuleList([first, norm, head]).to(DEVICE)
    optimizer, scaler = torch.optim.SGD(layers.parameters(), lr=0.01), torch.amp.GradScaler(DEVICE, init_scale=2.0**21)
    features, targets, losses = normal(96, 64) * (10_000 if wrong else 1), normal(96, 8), []
    for _ in range(8):
        optimizer.zero_grad()
        with torch.autocast(DEVICE, dtype=torch.half):
            hidden = first(features)  # origin: nan_raw_features
            hidden = norm(hidden)  # named: nan_raw_features
            loss = functional.mse_loss(head(hidden), targets)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.detach())
    return torch.stack(losses)


def nan_constant_column(wrong):
    """A table's missing values are rightly filled in, and then a constant column is scaled by its range of 0."""
    table = torch.rand(500, 12, dtype=torch.double)
    table[:, 7] = 1
    table[::9, 2] = table[::13, 5] = torch.nan
    table = table.to(DEVICE)
    table = torch.where(table.isnan(), table.nanmean(dim=0), table)
    low, high = table.aminmax(dim=0)
    spread = high - low if wrong else (high - low).clamp(min=1e-12)
    return (table - low) / spread  # named: nan_constant_column


def nan_last_minibatch(wrong):
    """The last minibatch has one sample, which has no unbiased deviation. The output starts as stale bits."""
    advantages = normal(257)
    unused_slots = torch.full((257,), -1, dtype=torch.int32, device=DEVICE)
    del unused_slots
    whitened = torch.empty(257, device=DEVICE)
    for first in range(0, 257, 64):
        part = advantages[first : first + 64]
        deviation = part.std(correction=1 if wrong else 0)  # named: nan_last_minibatch
        torch.div(part - part.mean(), deviation + 1e-8, out=whitened[first : first + 64])
    return whitened


if __name__ == "__main__":
    torch.manual_seed(0)
    run_program(globals())
