"""Times the pages and the report of a record as its tables fill, from process start."""

import statistics
import sys
import tempfile
from pathlib import Path

from common import CUDAINFO, ROOT, compile_bytecode, measure

from cudainfo.recorder import layout

ROUNDS = 3
SIZES = 6_000, 60_000
"""More tensors. A record holds 65,536."""
FIRST_ADDRESS, SEGMENT, PER_SEGMENT, BLOCK = 0x100000000000, 2 << 20, 3, 1 << 19


def grow(sample: Path, tensors: int, path: Path) -> str:
    """Copies a real record with that many more live tensors, and the allocations that hold them."""
    header, tables, _ = layout.load(str(sample))
    resources, *others, blocks = tables
    segment = next(each for each in resources.entries() if each.kind == layout.C.DEVICE_MEMORY and not each.ended)
    models = [each for each in blocks.entries() if not each.ended and each.flags & layout.C.HAS_SHAPE]
    segments, made = [], []
    for number in range(tensors):
        start, place = FIRST_ADDRESS + number // PER_SEGMENT * SEGMENT, number % PER_SEGMENT
        if not place:
            serial = resources.written + len(segments) + 1
            values = start, 0, SEGMENT, *segment.values[3:]
            segments.append(
                resources.form.pack(segment._replace(serial=serial, check=serial, handle=start, values=values))
            )
        model, serial, elements = models[number % len(models)], blocks.written + number + 1, 1 + number % 1000
        shape = {"type": 6, "dimensions": 1, "size": 4 * elements, "extents": (elements, *[0] * 9)}
        tensor = model._replace(serial=serial, check=serial, address=start + place * BLOCK, block=BLOCK, **shape)
        made.append(blocks.form.pack(tensor._replace(made=max(model.made, segment.made + 1))))

    def extended(table: layout.Table, entries: list[bytes]) -> layout.Table:
        return table._replace(written=table.written + len(entries), data=table.data + b"".join(entries))

    path.write_bytes(layout.pack(header, [extended(resources, segments), *others, extended(blocks, made)]))
    return str(path)


def commands(record: str) -> dict[str, tuple[list[str], str]]:
    added = str(FIRST_ADDRESS + SEGMENT)
    script = f"import cudainfo; print(len(list(cudainfo.open({record!r}).page('tensors'))), 'rows')"
    return {
        "tensors, 100 rows": ([*CUDAINFO, "tensors", record, "--limit", "100"], "100 of"),
        "tensors, by line": ([*CUDAINFO, "tensors", record, "--group-by", "Allocated From", "--sum", "Size"], "oom.py"),
        "tensors, JSON": ([*CUDAINFO, "tensors", record, "--format", "json"], added),
        "tensors, the API": ([sys.executable, "-c", script], "rows"),
        "allocations, JSON": ([*CUDAINFO, "allocations", record, "--format", "json"], added),
        "summary, out of memory": ([*CUDAINFO, "summary", record], "oom.py"),
    }


def main() -> None:
    compile_bytecode()
    with tempfile.TemporaryDirectory() as folder:
        sample = ROOT / "samples/failures/torch_oom.record"
        small, large = (commands(grow(sample, size, Path(folder, f"{size}.record"))) for size in SIZES)
        print("With {:,} and {:,} tensors; the target is to grow 10 times at most:".format(*SIZES))
        for label in small:
            runs = zip(*((measure(*small[label]), measure(*large[label])) for _ in range(ROUNDS)), strict=True)
            (few, few_memory), (many, memory) = (
                [statistics.median(run[column] for run in same) for column in (0, 1)] for same in runs
            )
            print(
                f"{label:24}{few:6.2f} s{few_memory:5.0f} MB{many:7.2f} s{memory:5.0f} MB"
                f"{many / few:6.1f} and {memory / few_memory:.1f} times",
                flush=True,
            )


if __name__ == "__main__":
    main()
