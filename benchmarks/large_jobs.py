"""Times `triage` of large jobs from process start, beside a release, and fails if their findings differ."""

import argparse
import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from common import CUDAINFO, RELEASE, Run, compile_bytecode, measure, released
from jobs import SHAPES, write_job

TARGETS = {"sizes": "5 s and 300 MB", "all-to-all": "15 s and 500 MB"}
ROUNDS = 3


def triage(cudainfo: list[str], path: Path, form: str = "json", rounds: int = ROUNDS) -> Run:
    """Returns the run with the median time."""
    runs = sorted(measure([*cudainfo, "triage", str(path), "--format", form], "ollectives") for _ in range(rounds))
    return runs[rounds // 2]


def findings(run: Run) -> object:
    """Which of several equally good calls a release quotes depends on the order in which its workers end."""
    found = json.loads(run.output)
    stalls = sorted((each["reason"], each["ranks"], each["doubt"], each["is_blamed"]) for each in found["collectives"])
    groups = sorted((each["ranks"], each["is_outlier"]) for each in found["groups"])
    return list(dict.fromkeys(map(str, stalls))), groups, found["unreadable"], found["missing_ranks"]


def shown(run: Run) -> str:
    return f"{run.seconds:.1f} s, {run.cpu_seconds:.1f} s of CPU time, {run.megabytes:.0f} MB"


def ratios(run: Run, other: Run) -> str:
    times = run.seconds / other.seconds, run.cpu_seconds / other.cpu_seconds, run.megabytes / other.megabytes
    return "{:.2f} times the time, {:.2f} the CPU time, {:.2f} the memory".format(*times)


def time_shape(name: str, folder: Path, release: list[str], commit: str) -> None:
    """Only the shapes with a target are given to the release at full size, since it takes minutes."""
    shape, runs = SHAPES[name], []
    for ranks in (shape.ranks // 10, shape.ranks):
        write_job(job := folder / f"{name}-{ranks}", shape, ranks)
        runs.append(ours := triage(CUDAINFO, job))
        is_full = ranks == shape.ranks
        target = f" (target {TARGETS[name]})" if is_full and name in TARGETS else ""
        print(f"{name}, {ranks:,} ranks: {shown(ours)}{target}")
        if is_full:
            print(f"  {ratios(ours, runs[0])} of a tenth of the job (target 10)")
        if is_full == (name in TARGETS):
            theirs = triage(release, job, rounds=1)
            print(f"  {ratios(ours, theirs)} of {commit}: {shown(theirs)}")
            if findings(ours) != findings(theirs):
                sys.exit("The findings differ.")
        shutil.rmtree(job)


def time_forms(folder: Path) -> None:
    shape = SHAPES["pipeline"]
    write_job(job := folder / "forms", shape, shape.ranks)
    with tarfile.open(archive := folder / "job.tar.gz", "w:gz", compresslevel=1) as members:
        members.add(job, job.name)
    for label, path, form in (
        *((form, job, form) for form in ("text", "json", "html")),
        ("an archive", archive, "html"),
    ):
        print(f"pipeline, {shape.ranks:,} ranks, {label}: {shown(triage(CUDAINFO, path, form, rounds=1))}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=[*SHAPES, "forms"], action="append")
    parser.add_argument("--against", default=RELEASE, metavar="COMMIT")
    arguments = parser.parse_args()
    compile_bytecode()
    with tempfile.TemporaryDirectory() as folder:
        release = released(Path(folder), arguments.against)
        for name in arguments.only or [*SHAPES, "forms"]:
            time_forms(Path(folder)) if name == "forms" else time_shape(name, Path(folder), release, arguments.against)


if __name__ == "__main__":
    main()
