"""Opens the dumps that an HTML report draws on, and saves the page of a run."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from functools import cache

from cudainfo.api import summaries
from cudainfo.api.sources import open_dump
from cudainfo.cli.environment import Environment
from cudainfo.diagnosis.notes import stem
from cudainfo.diagnosis.summary import saved
from cudainfo.diagnosis.triage.archives import IN_ARCHIVE, STANDARD_INPUT, unpacked
from cudainfo.errors import CudainfoError, Unavailable
from cudainfo.model.summary import Summary
from cudainfo.model.summary.host import without_source
from cudainfo.model.summary.launches import RecordSummary
from cudainfo.model.triage import Triage
from cudainfo.recorder.finding import SUFFIX as RECORD_SUFFIX
from cudainfo.report.html import reports
from cudainfo.report.html.memory import record_page
from cudainfo.report.html.reports import Subject
from cudainfo.support.files import write_atomically
from cudainfo.support.shown_paths import shown_as
from cudainfo.support.source_files import SourceFinder


def of_dumps(paths: Sequence[str], record: str | None = None, sources: SourceFinder | None = None) -> Subject:
    """Opens each once, since it may be a pipe."""
    return Subject(*summaries.with_snapshot(paths, record, sources))


def _with_sources(subject: Subject, sources: SourceFinder) -> Subject:
    if subject.gpu:
        subject.gpu.sources = sources
    return subject._replace(summary=without_source(subject.summary)) if sources.is_off else subject


def summary_page(subjects: Sequence[Subject], show_all: bool, sources: SourceFinder, environment: Environment) -> str:
    subjects = [_with_sources(subject, sources) for subject in subjects]
    is_of_stop = any(subject.gpu and subject.summary.dump is None for subject in subjects)
    with environment.debugger.reading() if environment.debugger and is_of_stop else nullcontext():
        return reports.summary_page(subjects, show_all)


def triage_page(triage: Triage, show_all: bool, sources: SourceFinder) -> str:
    @cache
    def folder_of(archive: str) -> str:
        return folders.enter_context(unpacked([archive])).paths[0] + os.sep

    def read(path: str) -> Subject | Unavailable:
        # A path that ends in #2 is the second summary in a file.
        file, _, number = path.rpartition("#")
        file, at = (
            (file, max(0, int(number) - 1)) if number.isdecimal() and file and not os.path.exists(path) else (path, 0)
        )
        archive, _, member = file.partition(IN_ARCHIVE)
        if archive == STANDARD_INPUT:
            return Unavailable("standard input cannot be read a second time", "save it, and name the file")
        try:
            # Its commands then name the file as unpacking the archive leaves it.
            if member and os.path.isfile(os.path.expanduser(archive)):
                file = shown_as(folder_of(archive) + member, file.rpartition(IN_ARCHIVE)[2])
            found = _read(file, at)
        except CudainfoError as error:
            return Unavailable.because_of(error)
        return found if isinstance(found, Unavailable) else _with_sources(found, sources)

    with ExitStack() as folders:
        return reports.triage_page(triage, show_all, read)


def _read(file: str, at: int) -> Subject | Unavailable:
    if not os.path.isfile(file):
        return Unavailable(f"{file} is no file that can be read again on this machine")
    if not saved.is_json(file):
        summary, gpu = of_dumps([file])
        return Subject(summary._replace(dump=str(file)), gpu)
    found = next(saved.load(file, lambda _problem: None, skip=at), None)
    return Subject(found, None) if found else Unavailable(f"{file} has changed")


def save_summary(summary: Summary, environment: Environment) -> None:
    """Of a dump that was just taken."""
    assert summary.dump
    page = summary_page([Subject(summary, open_dump(summary.dump))], False, _sources(environment), environment)
    _save_beside(summary.dump, "summary", page, environment)


def save_triage(triage: Triage, first_file: str, environment: Environment) -> None:
    _save_beside(first_file, "triage", triage_page(triage, False, _sources(environment)), environment)


def save_launches(report: RecordSummary, environment: Environment) -> None:
    page = record_page(report if environment.quotes_source else without_source(report), None)
    _save_beside(report.record, "summary", page, environment)


def _sources(environment: Environment) -> SourceFinder:
    return SourceFinder(is_off=not environment.quotes_source)


def _save_beside(file: str, kind: str, page: str, environment: Environment) -> None:
    """Named after a dump or a record, since the nodes of a job may share one folder."""
    path = f"{stem(file.removesuffix(RECORD_SUFFIX))}.{kind}.html"
    try:
        write_atomically(path, page.encode())
    except OSError as error:
        remedy = f"`cudainfo {kind} --format html` makes it from the dumps"
        environment.notify(f"{path} cannot be written ({error.strerror}); {remedy}.")
    else:
        environment.notify(f"The report is in {path}.")
