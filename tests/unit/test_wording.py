"""A fact with no wording must not reach a user."""

import shutil
import subprocess
import sys

from support import ROOT

ADDED = {
    "model/assumptions.py": ("    SAME_ROUND =", "report/summary/assumptions.py"),
    "model/summary/faults.py": ("    WILD_POINTER =", "report/summary/causes.py"),
    "model/triage.py": ("    MAJORITY =", "report/triage/"),
}


def test_a_new_cause_assumption_or_doubt_fails_mypy_until_it_is_worded(tmp_path):
    for package in ("cudainfo", "filter_lang"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    for name, (member, _) in ADDED.items():
        path = tmp_path / "cudainfo" / name
        path.write_text(path.read_text().replace(member, f'    NEW = "new"\n{member}', 1))
    modules = [
        "-m",
        "cudainfo.report.summary.causes",
        "-m",
        "cudainfo.report.summary.assumptions",
        "-m",
        "cudainfo.report.triage.stalls",
    ]
    found = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", *modules], cwd=tmp_path, capture_output=True, text=True
    ).stdout
    failing = [line for line in found.splitlines() if line.endswith("[return]")]
    assert [sum(wording in line for line in failing) for _, wording in ADDED.values()] == [1, 1, 1], found
