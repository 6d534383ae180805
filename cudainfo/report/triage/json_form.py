"""The JSON form of a triage: its records, and beside them the documented keys that hold sentences."""

from typing import Any

from cudainfo.model.summary import FORMAT
from cudainfo.model.summary.faults import Fault
from cudainfo.model.triage import Cohort, Stall, Triage
from cudainfo.report.triage import cohorts, stalls
from cudainfo.support.codec import encode

_FAULT_KEYS = ("exception", "signature", "kernel", "stack", "device", "sm", "block", "warps", "launched_from")


def triage_json(triage: Triage) -> dict[str, Any]:
    return {"kind": "cudainfo triage", "format": FORMAT, **encode(triage, _finished)}


def _finished(record: object, keys: dict[str, Any]) -> dict[str, Any]:
    match record:
        case Cohort():
            keys |= {"description": cohorts.description(record), "differences": cohorts.differences(record)}
        case Stall():
            keys["text"] = stalls.sentences(record)
        case Fault():
            return {key: keys[key] for key in _FAULT_KEYS}
    return keys
