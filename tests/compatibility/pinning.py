"""Records what a release prints, stores and offers to Python, for test_releases.py to hold later versions to.

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/compatibility/pinning.py tests/compatibility/releases/COMMIT

It uses only the release's commands and its public names, so the same script serves every release.
"""

import contextlib
import importlib
import inspect
import io
import json
import lzma
import os
import pkgutil
import re
import shutil
import sys
import tempfile
import types
from pathlib import Path

import cudainfo
import filter_lang
from cudainfo.cli.declared import COMMANDS
from cudainfo.cli.shell import main
from cudainfo.pages import PAGES

SAMPLES = Path(__file__).resolve().parents[2] / "samples" / "dumps"
LOADER_FOLDER = "/opt/cudainfo"
MOST_LANES = 2048


def run(words):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main(words)
    return {"words": words, "status": status, "out": out.getvalue(), "err": err.getvalue()}


def outputs_of(dump):
    """Columns are named, so that a later version may add others."""
    for name, page in PAGES.items():
        columns = ",".join(column.name for column in page.columns if not column.is_costly)
        more = ["--all", "--limit", str(MOST_LANES)] if name == "lanes" else []
        yield run([name, "--core", dump, "--format", "json", "--columns", columns, *more])
    yield run(["summary", dump, "--format", "json"])
    yield run(["summary", dump])
    yield run(["summary", dump, "--all", "--format", "markdown"])


def pin_outputs(folder):
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(SAMPLES)
    for dump in sorted(path.name for path in SAMPLES.glob("*.nvcudmp.xz")):
        pinned = json.dumps(list(outputs_of(dump)))
        (folder / f"{dump.partition('.')[0]}.json.xz").write_bytes(lzma.compress(pinned.encode()))


def pin_stored_files(folder):
    """The TUI's pages.json, and the dump with its note and record, come from real runs and are copied in."""
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(SAMPLES)
    ranks = [f"rank{number}.nvcudmp.xz" for number in range(4)]
    saved = {
        "crash.summary.json": ["summary", "illegal.nvcudmp.xz"],
        "hang.summary.json": ["summary", "waits_opt.nvcudmp.xz"],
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


def public_modules():
    for package in (cudainfo, filter_lang):
        yield package.__name__
        found = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
        yield from (module.name for module in found if module.ispkg)
    yield from ("cudainfo.errors", "cudainfo.query")


def parameters_of(value):
    try:
        return list(inspect.signature(value).parameters)
    except (TypeError, ValueError):
        return None


def interface_of(value):
    if not callable(value) or not getattr(value, "__module__", "").startswith(("cudainfo", "filter_lang")):
        return {}
    members = [name for name in vars(value) if not name.startswith("_")] if inspect.isclass(value) else []
    return {"parameters": parameters_of(value), "members": sorted(members)}


def offered_names(name):
    """A module's own names, and those that it imports from the project."""
    module = importlib.import_module(name)
    imported = re.findall(r"(?m)^from (?!cudainfo|filter_lang)\S+ import (.*)", inspect.getsource(module))
    foreign = {word.strip() for line in imported for word in line.split(",")}
    for key in sorted({*vars(module), *getattr(module, "__all__", ())} - foreign):
        if not key.startswith("_") and not isinstance(getattr(module, key), types.ModuleType):
            yield key, interface_of(getattr(module, key))


def pin_interface(path):
    interface = {
        "flags": {name: [option.flag for option in command.options] for name, command in COMMANDS.items()},
        "columns": {name: [column.name for column in page.columns] for name, page in PAGES.items()},
        "python": {name: names for name in public_modules() if (names := dict(offered_names(name)))},
    }
    path.write_text(json.dumps(interface, separators=(",", ":")).replace("},", "},\n").replace("],", "], ") + "\n")


if __name__ == "__main__":
    release = Path(sys.argv[1]).resolve()
    pin_outputs(release / "outputs")
    pin_interface(release / "interface.json")
    pin_stored_files(release / "stored")
