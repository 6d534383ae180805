"""Records what a release prints, stores and offers to Python, for test_releases.py to hold later versions to.

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/compatibility/pinning.py tests/compatibility/releases/COMMIT

Each saved summary among the outputs also serves as a file that the release stored.
"""

import contextlib
import inspect
import io
import json
import lzma
import os
import re
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import cudainfo
from cudainfo.cli.declared import COMMANDS
from cudainfo.cli.shell import main
from cudainfo.pages import PAGES

RELEASE = Path(cudainfo.__file__).parents[1]
SAMPLES = Path(__file__).resolve().parents[2] / "samples" / "dumps"
LOADER_FOLDER = "/opt/cudainfo"
MOST_ROWS = 64
DUMPS_WITH_PAGES = ("../crashes/paged_kv_full", "../hangs/tx_bytes", "recorded_kinds", "waits_opt")
WITH_STACKS = ["--record", "../../tests/compatibility/formats/format-2.record"]
FAILURES = (
    ["summary", "absent.nvcudmp"],
    ["summary", "idle.nvcudmp.xz", "--format", "csv"],
    ["triage", "../programs"],
    ["warps", "idle.nvcudmp.xz", "--filter", "SM =="],
    ["focus", "hang.nvcudmp.xz", "--filter", "SM == 999"],
    ["arrays", "idle.nvcudmp.xz"],
    ["wraps"],
)


def run(words):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main(words)
    return {"words": words, "status": status, "out": out.getvalue(), "err": err.getvalue()}


def report(*words):
    return [run([*words, "--format", "json"]), run([*words, "--all"])]


def pages_of(dump):
    """Columns are named, so that a later version may add others."""
    for name, page in PAGES.items():
        columns = ",".join(column.name for column in page.columns if not column.is_costly)
        yield run([name, "--core", dump, "--format", "json", "--columns", columns, "--limit", str(MOST_ROWS)])


def samples(pattern):
    """The release's own samples, by their paths from the folder of dumps."""
    folder = RELEASE / "samples"
    return sorted(os.path.relpath(path, folder / "dumps") for path in folder.glob(pattern))


def outputs():
    for folder in ("dumps", "crashes", "hangs", "values"):
        yield folder, [each for dump in samples(f"{folder}/*.nvcudmp.xz") for each in report("summary", dump)]
    recorded = ("../crashes/graph_stale.nvcudmp.xz", "../hangs/stream_wait.nvcudmp.xz")
    yield "stacks", [each for dump in recorded for each in report("summary", dump, *WITH_STACKS)]
    yield "progress", report("summary", "hang.nvcudmp.xz", "hang.nvcudmp.xz")
    yield "jobs", [each for job in samples("jobs/*.tar.xz") for each in report("triage", job)]
    yield "pages", [each for dump in DUMPS_WITH_PAGES for each in pages_of(f"{dump}.nvcudmp.xz")]
    yield "failures", list(map(run, FAILURES))


def pin_outputs(folder):
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(SAMPLES)
    for name, pinned in outputs():
        (folder / f"{name}.json.xz").write_bytes(lzma.compress(json.dumps(pinned).encode()))


def pin_job(folder):
    """An NCCL job's notes, its summaries as the release saves them, and their triage."""
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    with tarfile.open(SAMPLES / "../jobs/absent.tar.xz") as archive:
        for member in archive:
            if member.name.endswith(".json"):
                Path(Path(member.name).name).write_bytes(archive.extractfile(member).read())
    for path in Path().glob("*.summary.json"):
        path.write_text(run(["summary", str(path), "--format", "json"])["out"])
    os.chdir(folder.parent)
    Path("job.triage.json").write_text(run(["triage", folder.name, "--format", "json"])["out"])


def pin_stored_files(folder):
    """The TUI's pages.json, and a dump with its note and record, come from real runs and are copied in."""
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(SAMPLES)
    ranks = [f"rank{number}.nvcudmp.xz" for number in range(4)]
    saved = {
        **{f"rank{number}.summary.json": ["summary", dump] for number, dump in enumerate(ranks)},
        "ranks.triage.json": ["triage", *ranks],
    }
    for name, words in saved.items():
        (folder / name).write_text(run([*words, "--format", "json"])["out"])
    for shell in ("bash", "zsh"):
        (folder / f"completion.{shell}").write_text(run(["completion", shell])["out"])
    with tempfile.TemporaryDirectory() as home:
        os.chdir(home)
        os.environ["XDG_CONFIG_HOME"] = home
        add = ["bookmark", "add"]
        for words in (
            [*add, "Late blocks", "--filter", 'Status == "Breakpoint" && FlatBlockIdx > 30', "--sort", "-SM"],
            [*add, "Busy SMs", "--page", "sms", "--columns", "SM,# Warps", "--filter", "NumWarps > 0"],
            [*add, "By line", "--group-by", "File,Line", "--project"],
            ["record", "off"],
            ["gdb", "--install", home],
        ):
            assert run(words)["status"] == 0
        for name in ("cudainfo/bookmarks.toml", "cudainfo/settings.json", ".cudainfo.toml"):
            shutil.copy(name, folder)
        loader = Path("cudainfo.py").read_text()
        loader = re.sub(r"(?m)^(_cudainfo_folders = )\[.*\]", rf"\1[{LOADER_FOLDER!r}]", loader)
        (folder / "loader.txt").write_text(loader)


def parameters_of(value):
    try:
        return list(inspect.signature(value).parameters)
    except (TypeError, ValueError):
        return None


def public_names():
    """The API's names, and those of their members that the release's manual has, each with its parameters."""
    documented = set(re.findall(r"[`.](\w+)", (RELEASE / "docs/python.md").read_text()))
    for name in cudainfo.__all__:
        value = getattr(cudainfo, name)
        is_class = inspect.isclass(value)
        yield name, None if is_class else parameters_of(value)
        for member in sorted(documented & set(vars(value))) if is_class else ():
            yield f"{name}.{member}", parameters_of(getattr(value, member))


def pin_interface(path):
    interface = {
        "flags": {name: [option.flag for option in command.options] for name, command in COMMANDS.items()},
        "columns": {name: [column.name for column in page.columns] for name, page in PAGES.items()},
        "python": dict(public_names()),
    }
    path.write_text(json.dumps(interface, separators=(",", ":")).replace("},", "},\n").replace("],", "], ") + "\n")


if __name__ == "__main__":
    release = Path(sys.argv[1]).resolve()
    pin_outputs(release / "outputs")
    pin_interface(release / "interface.json")
    pin_stored_files(release / "stored")
    pin_job(release / "stored/job")
