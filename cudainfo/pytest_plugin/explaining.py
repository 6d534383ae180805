"""Makes a failure's message of a dump or a record, and saves the HTML report beside that."""

from __future__ import annotations

import os
from typing import NamedTuple

from cudainfo.api.summaries import of_record, summarised_and_saved
from cudainfo.cli.environment import Environment
from cudainfo.cli.html_pages import save_launches
from cudainfo.cli.output import write_launches, write_summary
from cudainfo.errors import CudainfoError
from cudainfo.model import known
from cudainfo.model.running_tests import RunningTest
from cudainfo.recorder import finding
from cudainfo.report.summary.launches import MOST_SHOWN


class Explanation(NamedTuple):
    text: str
    test: RunningTest | None
    """The one that launched the kernel that faulted or hung, if a dump shows it."""


def explained(path: str, quotes_source: bool) -> Explanation:
    parts: list[str] = []
    environment = Environment(
        parts.append, lambda line: parts.append(f"{line}\n"), False, None, False, quotes_source=quotes_source
    )
    test = _write(shown(path), environment)
    return Explanation("".join(parts).rstrip("\n"), test)


def shown(path: str) -> str:
    return path.removeprefix(os.getcwd() + os.sep)


def _write(path: str, environment: Environment) -> RunningTest | None:
    is_record = path.endswith(finding.SUFFIX)
    try:
        if is_record:
            write_launches(launches := of_record(path), MOST_SHOWN, None, environment)
            save_launches(launches, environment)
            return None
        write_summary(summary := summarised_and_saved(path), False, "html", environment)
        return next(filter(None, (known(each.test) for each in summary.faults or summary.kernels)), None)
    except CudainfoError as error:
        environment.notify(str(error))
    except Exception as error:  # A failure on one dump must not cost the remaining tests.
        environment.notify(f"cudainfo failed on {path} ({error!r}); `cudainfo summary` on it says where.")
    return _write(record, environment) if not is_record and (record := finding.record_beside(path)) else None
