"""The findings of a race search, as JSON and in words."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence

from cudainfo.cubin.names import short_name
from cudainfo.errors import Unavailable
from cudainfo.race.findings import (
    Aspect,
    Difference,
    Effect,
    Findings,
    KernelSearch,
    Line,
    Race,
    RacingAccess,
    Reproducer,
)
from cudainfo.race.sites import Conflict, Unjudged
from cudainfo.report.sections import Paragraph, ReportSection
from cudainfo.support.grouping import grouped
from cudainfo.support.phrases import agreeing, counted, listed, ranges, spell

FORMAT = 1
Files = Mapping[Reproducer, str]
"""Where each race is saved."""

_ASSUMPTION = "neither access is volatile, which in shared memory only code with line information shows"
_UNJUDGED = {
    Unjudged.ASYNCHRONOUS: "asynchronous copies and matrix operations",
    Unjudged.TEXTURE: "textures and surfaces",
    Unjudged.UNDECODED: "accesses whose address is not decoded",
    Unjudged.SWAP_SEED: "loads that only feed a compare-and-swap",
}
_NEVER_JUDGED = "missing fences, the scopes of atomics, and races with the host or with other kernels"
_ASPECTS = {Aspect.OUTPUT: "output", Aspect.STATUS: "exit status", Aspect.MEMORY: "device memory"}
_NOT_RUN = Unavailable("the search was interrupted")
_MOST_QUOTED = 100


def document(findings: Findings, command: Sequence[str], files: Files, runs: int, seconds: float) -> dict[str, object]:
    return {
        "format": FORMAT,
        "command": list(command),
        "races": [_race_document(kernel, race, files) for kernel, race in findings.races],
        "same_value_writes": [_race_document(kernel, race, files) for kernel, race in _same_values(findings)],
        "kernels": [_kernel_document(kernel) for kernel in findings.kernels],
        "mishaps": [run_error.reason for run_error in findings.run_errors],
        "seed": findings.seed,
        "runs": runs,
        "seconds": round(seconds, 1),
    }


def _same_values(findings: Findings) -> list[tuple[KernelSearch, Race]]:
    races = ((kernel, race) for kernel in findings.kernels for race in kernel.races.values())
    return [(kernel, race) for kernel, race in races if race.conflict is Conflict.SAME_VALUE]


def _race_document(kernel: KernelSearch, race: Race, files: Files) -> dict[str, object]:
    effect, (one, other) = kernel.effects.get(race.lines, _NOT_RUN), race.accesses
    within_block = "lanes" if race.trial.is_within_warp else "warps"
    return {
        "kernel": short_name(kernel.name),
        "launch": kernel.launch,
        "memory": race.target.space.value,
        "between": "blocks" if one.block != other.block else within_block,
        "address": hex(race.target.address),
        **{key: getattr(race.target, key) for key in ("size", "argument", "variable", "offset")},
        "accesses": [_access_document(access) for access in race.accesses],
        "volatile": race.conflict is Conflict.VOLATILE,
        "assumption": _ASSUMPTION if race.assumes_plain else None,
        "orders": None if race.conflict is Conflict.SAME_VALUE else _effect_document(effect),
        "replay": files.get(kernel.reproducer(race)),
    }


def _line_document(line: Line) -> dict[str, object]:
    keys = ("file", "line") if line.is_source else ("function", "offset")
    return {"file": None, "line": None, **dict(zip(keys, line, strict=False))}


def _access_document(access: RacingAccess) -> dict[str, object]:
    who = {"block": access.block, "thread": access.thread, "warp": access.warp_index, "lane": access.lane}
    return {"kind": access.verb, **_line_document(access.line), **who, "instruction": access.instruction}


def _effect_document(effect: Effect | Unavailable) -> dict[str, object]:
    if isinstance(effect, Unavailable):
        return {"differences": None, "varying": None, "unknown_because": effect.reason}
    return {
        "differences": [{**each._asdict(), "aspect": each.aspect.name.lower()} for each in effect.differences],
        "varying": sorted(aspect.name.lower() for aspect in effect.varying),
        "unknown_because": None,
    }


def _kernel_document(kernel: KernelSearch) -> dict[str, object]:
    def lines(found: Iterable[Line]) -> list[dict[str, object]]:
        return list(map(_line_document, sorted(found)))

    plan, why = kernel.plan, kernel.left_out or kernel.why_ended
    about = {"name": short_name(kernel.name), "symbol": kernel.name, "launch": kernel.launch, "searched": bool(plan)}
    if plan is None:
        return {**about, "reason": (why or _NOT_RUN).reason}
    return {
        **about,
        "reason": why and why.reason,
        "blocks": plan.blocks,
        "blocks_followed": plan.blocks_followed,
        "pairs": len(plan.candidates),
        "pairs_tried": len(_tried(kernel)),
        **{name: lines(found) for name, found in _coverage(kernel).items()},
        "limits": list(_limits(kernel)),
        "not_judged": {kind.name.lower(): lines(found) for kind, found in plan.unjudged.items()},
    }


def _tried(kernel: KernelSearch) -> list[frozenset[Line]]:
    pairs = kernel.plan.candidates if kernel.plan else ()
    return [pair for pair in pairs if kernel.attempts[pair] or pair in kernel.races]


def _coverage(kernel: KernelSearch) -> dict[str, frozenset[Line]]:
    assert kernel.plan
    plan, tried = kernel.plan, _tried(kernel)
    untried = frozenset[Line]().union(*(pair for pair in plan.candidates if pair not in tried))
    return {
        "tried": frozenset[Line]().union(*tried),
        "not_tried": untried,
        "no_rival": plan.reached.difference(*plan.candidates),
        "guessed": plan.guessed,
        "never_reached": plan.unreached,
    }


def sections(findings: Findings, files: Files, runs: int, seconds: float) -> list[ReportSection]:
    found = [ReportSection(None, [_race(kernel, race, files)]) for kernel, race in findings.races]
    if same := _same_values(findings):
        found.append(ReportSection("Writes of one value", [_race(kernel, race, files) for kernel, race in same]))
    found.append(ReportSection("Covered", list(_covered(findings))))
    count, spent = len(findings.races), f"{counted(runs, 'run')} of the program and {seconds:.0f} s"
    verdict = f"{counted(count, 'race')} found in {spent}." if count else f"No race found in {spent}."
    return [
        *found,
        ReportSection(None, [Paragraph(verdict + ("" if count else " That does not prove there is none."))]),
    ]


def _race(kernel: KernelSearch, race: Race, files: Files) -> Paragraph:
    places = [place(access.line) for access in race.accesses]
    facts = [
        (access.verb, f"{at:<{max(map(len, places))}}  block {spell(access.block)}, thread {spell(access.thread)}")
        for access, at in zip(race.accesses, places, strict=True)
    ]
    where = f"{short_name(kernel.name)}, on {_target(race)}"
    if race.conflict is Conflict.SAME_VALUE:
        return Paragraph(f"In {where}", facts=facts)
    if race.trial.is_lockstep:
        facts.append(("order", "The two lanes ran in lockstep, but no __syncwarp() between the accesses ensures it."))
    else:
        facts.append(("order", _effect(race, kernel.effects.get(race.lines, _NOT_RUN))))
    if race.conflict is Conflict.VOLATILE:
        facts.append(("", "Both accesses are volatile, but the read does not wait for the write."))
    if race.assumes_plain:
        facts.append(("if", f"{_ASSUMPTION}."))
    file = files.get(kernel.reproducer(race))
    title = "Likely race" if race.assumes_plain else "Race"
    return Paragraph(f"{title} in {where}", file and f"cudainfo race --replay {shlex.quote(file)}", facts)


def notice(kernel: KernelSearch, race: Race) -> str:
    """One line for a race that has just been found."""
    accesses = " and ".join(f"{access.verb} at {place(access.line)}" for access in race.accesses)
    kind = "a likely race" if race.assumes_plain else "a race"
    return f"Found {kind} in {short_name(kernel.name)}, on {_target(race)}: {accesses}."


def place(line: Line) -> str:
    path, number, is_source = line
    return f"{os.path.basename(path)}:{number}" if is_source else f"{short_name(path)}+{number:#x}"


def _target(race: Race) -> str:
    space, address, size, argument, variable, offset = race.target
    if offset is None:
        return f"{counted(size, 'byte')} at {address:#x} ({space.value} memory)"
    part = f"byte {offset:,}" if size == 1 else f"bytes {offset:,} to {offset + size - 1:,}"
    part = f"word {offset // 4:,}" if size == 4 and offset % 4 == 0 else part
    return f"{part} of {variable or f'argument {argument}'} ({space.value} memory)"


def _effect(race: Race, effect: Effect | Unavailable) -> str:
    if isinstance(effect, Unavailable):
        return f"Whether it matters is unknown, because {effect.reason}."
    if effect.differences:
        return " ".join(_difference(race, difference) for difference in effect.differences)
    unread = {Aspect.MEMORY} if effect.memory_unread else set()
    same = [name for aspect, name in _ASPECTS.items() if aspect not in effect.varying | unread]
    varying = [name for aspect, name in _ASPECTS.items() if aspect in effect.varying]
    sentences = [f"Both orders gave the same {listed(same)}."] if same else []
    if varying:
        verb = agreeing(len(varying), "varies", "vary")
        sentences.append(f"The {listed(varying)} {verb} between plain runs too, so a difference there shows nothing.")
    if effect.memory_unread:
        sentences.append(f"Device memory was not compared, because {effect.memory_unread.reason}.")
    return " ".join(sentences)


def _difference(race: Race, difference: Difference) -> str:
    aspect, first, found, usual = difference
    own, other = race.accesses[first], race.accesses[1 - first]
    which = f"the {own.verb}"
    if own.verb == other.verb:
        which += f" of block {spell(own.block)}" if own.block != other.block else f" of thread {spell(own.thread)}"
    if aspect is Aspect.MEMORY:
        return f"With {which} first, the allocation of argument {found} ends with other contents."
    if aspect is Aspect.STATUS:
        return f"With {which} first, the program exits with status {found} instead of {usual}."
    if found is None:
        return f"With {which} first, the program does not print {_quoted(usual)}."
    instead = "" if usual is None else f" instead of {_quoted(usual)}"
    return f"With {which} first, the program prints {_quoted(found)}{instead}."


def _quoted(line: object) -> str:
    text = str(line).strip()
    return f'"{text[:_MOST_QUOTED]}{"..." if len(text) > _MOST_QUOTED else ""}"'


def _covered(findings: Findings) -> Iterator[Paragraph]:
    passed_over: dict[str, list[str]] = {}
    for kernel in findings.kernels:
        if kernel.plan:
            yield _kernel(kernel)
        else:
            why = kernel.left_out or kernel.why_ended or _NOT_RUN
            passed_over.setdefault(why.reason, []).append(short_name(kernel.name))
    for reason, names in passed_over.items():
        yield Paragraph(f"Not searched: {listed(list(dict.fromkeys(names)))}. Why: {reason}.")
    for reason in dict.fromkeys(run_error.reason for run_error in findings.run_errors):
        yield Paragraph(f"A run ended early, and the search went on in the next: {reason}.")
    yield Paragraph(f"Never judged: {_NEVER_JUDGED}.")


def _limits(kernel: KernelSearch) -> Iterator[str]:
    assert kernel.plan
    if kernel.plan.is_cut_short:
        yield "some warps were not followed to their end"
    if kernel.plan.lacks_ptx:
        yield "without line information, most races between a warp's own lanes in shared memory are not judged"
    yield from sorted(limit.reason for limit in kernel.limits)


def _kernel(kernel: KernelSearch) -> Paragraph:
    assert kernel.plan
    plan = kernel.plan
    facts = [(name.replace("_", " "), _lines(found)) for name, found in _coverage(kernel).items() if found]
    facts += (("not judged", f"{_UNJUDGED[kind]} at {_lines(found)}") for kind, found in plan.unjudged.items())
    for race in kernel.races.values():
        if race.conflict is Conflict.VOLATILE and not kernel.counts(race):
            effect = _effect(race, kernel.effects.get(race.lines, _NOT_RUN))
            facts.append(("volatile", f"A write and a read overlap at {_lines(race.lines)}. {effect}"))
        elif race.conflict is Conflict.UNUSED:
            why = "but one of them neither uses nor changes those bytes"
            facts.append(("unused", f"Two accesses overlap at {_lines(race.lines)}, {why}."))
    facts += (("limit", f"{limit[0].upper()}{limit[1:]}.") for limit in _limits(kernel))
    if kernel.why_ended or kernel.is_pending:
        facts.append(("limit", f"The search ended early, because {(kernel.why_ended or _NOT_RUN).reason}."))
    followed = f"{plan.blocks_followed:,} of {counted(plan.blocks, 'block')}"
    pairs = f"{len(_tried(kernel)):,} of {counted(len(plan.candidates), 'pair')} of lines tried"
    heading = f"{short_name(kernel.name)}, launch {kernel.launch}: {followed} followed, {pairs}"
    return Paragraph(heading, facts=facts)


def _lines(lines: Iterable[Line]) -> str:
    lines = sorted(lines)
    by_file = grouped((os.path.basename(line.path), line.number) for line in lines if line.is_source)
    parts = [f"{name}:{', '.join(ranges(numbers))}" for name, numbers in by_file.items()]
    others = [place(line) for line in lines if not line.is_source]
    return "; ".join([*parts, listed(others)] if others else parts)
