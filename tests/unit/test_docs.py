import re
import shlex

import pytest
from support import ROOT, cudainfo

from cudainfo.model.assumptions import Assumption
from cudainfo.model.summary.faults import CauseKind, FlawKind
from cudainfo.report.reference import manual_page
from cudainfo.tui.keys import KEYS, name_of

PAGES = [ROOT / "README.md", ROOT / "samples/README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLES = [
    example
    for path in PAGES
    for example in re.findall(r"^\$ (?:scripts/)?cudainfo (.*)\n((?:[^$`].*\n)*)", path.read_text(), re.MULTILINE)
]


@pytest.mark.parametrize(("command", "shown"), EXAMPLES, ids=range(len(EXAMPLES)))
def test_examples_print_what_the_manual_shows(monkeypatch, command, shown):
    monkeypatch.chdir(ROOT)
    output = cudainfo(*shlex.split(command))
    assert re.fullmatch(re.escape(shown).replace(re.escape("...\n"), ".*"), output.err + output.out, re.DOTALL)


def test_the_column_reference_is_current():
    assert (ROOT / "docs/pages.md").read_text().split() == manual_page().split()


def test_links_lead_somewhere():
    links = [path.parent / link for path in PAGES for link in re.findall(r"\]\(([\w./-]+\.md)\)", path.read_text())]
    assert links
    assert [link for link in links if not link.exists()] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_to_sections_find_their_headings():
    links = [(path, *link) for path in PAGES for link in re.findall(r"\]\(([\w./-]*)#([\w-]+)\)", path.read_text())]
    assert links
    assert [link for link in links if link[2] not in anchors(link[0].parent / (link[1] or link[0].name))] == []


def test_the_reference_has_every_cause_flaw_and_assumption():
    text = "".join((ROOT / "docs/reference" / name).read_text() for name in ("causes.md", "summary-json.md"))
    assert [
        each for kinds in (CauseKind, FlawKind, Assumption) for each in kinds if f"`{each.value}`" not in text
    ] == []


def test_the_manual_has_every_key():
    manual = (ROOT / "docs/tui.md").read_text()
    rows = [
        f"| {', '.join(f'`{name_of(n)}`' for n in key.names)} | {key.help} |" for keys in KEYS.values() for key in keys
    ]
    assert [row for row in rows if row not in manual] == []
