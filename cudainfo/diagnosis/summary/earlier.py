"""Brings a saved summary's JSON to the shape of the records. Those from before 0.2.0 have prose for some facts."""

import re
from typing import Any

_Keys = dict[str, Any]
_COMMAND = re.compile(r"cudainfo (\w+).*?(?: --filter '([^']*)')?", re.DOTALL)
_MEMBER = re.compile(r"byte (\d+) of ")


def upgrade(summary: _Keys) -> None:
    """Changes it in place. One that is damaged may raise LookupError, TypeError, AttributeError or ValueError."""
    stalled = summary["progress"]["groups"] if summary["progress"] else []
    for finding in (*summary["faults"], *summary["groups"], *summary["waits"], *summary.get("deadlocks", ()), *stalled):
        if "rows" not in finding and (command := _COMMAND.fullmatch(finding["command"])):
            finding["rows"] = {"page": command[1], "filter": command[2] or ""}
    for fault in summary["faults"]:
        _upgrade_fault(fault)
    for group in summary["groups"]:
        _upgrade_group(group)
    for launched in (*summary["faults"], *summary["kernels"]):
        _keep_text(launched, "launch_assumptions", "launch_assumption")
    for wait in summary["waits"]:
        _keep_text(wait, "who", "text", "details")
    for deadlock in summary.get("deadlocks", ()):
        _keep_text(deadlock, "who", "text", "held")
    for warps in stalled:
        _keep_text(warps, "position", "text")


def _keep_text(keys: _Keys, facts: str, text: str, details: str = "") -> None:
    """Where the facts are missing, their sentence stands for them."""
    if keys.get(facts) is None and keys.get(text):
        keys[facts] = {"text": keys[text], "details": keys.get(details, [])}


def _upgrade_fault(fault: _Keys) -> None:
    _keep_text(fault, "flaw", "address_problem")
    if likely := fault.get("likely"):
        _keep_text(likely, "flaw", "problem")
        _keep_text(likely, "assumptions", "assumption")
    if fault.get("cause"):
        cause = fault["cause_details"] = fault.get("cause_details") or _saved_cause(fault)
        cause.update({key: fault.get(key) for key in ("allocated_from", "freed_from")})
    for argument in fault.get("arguments", ()):
        if "number" not in argument:
            text, member = argument["text"].rpartition(" = ")[2], _MEMBER.match(argument["text"])
            argument["number"] = float(text) if argument["value"] is None else argument["value"]
            argument.update(is_pointer=text.startswith("0x"), member_offset=member and int(member[1]))
    # The frames inside the fault's own are a library's.
    locations = [frame["location"] for frame in fault["stack"]]
    for at, frame in enumerate(fault["stack"]):
        frame.setdefault("library", at < locations.index(fault["location"]))
        frame.setdefault("path", fault["path"] if frame["location"] == fault["location"] else None)


def _saved_cause(fault: _Keys) -> _Keys:
    assumption = fault.get("cause_assumption")
    return {
        "kind": fault["cause"],
        "saved": {"text": fault["cause_text"]},
        "assumptions": {"text": assumption} if assumption else [],
    }


def _upgrade_group(group: _Keys) -> None:
    if "stack" not in group:
        top = [{key: group[key] for key in ("function", "file", "line", "location")}] if group["location"] else []
        group["stack"] = [*top, *map(_frame, group["callers"])]
        group["outer_loop"] = group["loop"] and _frame(group["loop"])


def _frame(label: str) -> _Keys:
    if parts := re.fullmatch(r"(.*), ((.*):(\d+))", label):
        return {"function": parts[1], "location": parts[2], "file": parts[3], "line": int(parts[4])}
    return {"function": label.rpartition("+")[0], "location": label, "file": None, "line": None}
