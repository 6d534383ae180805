"""Words a cohort's state, and what sets it apart."""

from cudainfo.model.summary import State
from cudainfo.model.triage import Cohort, Distinction, Place
from cudainfo.report.summary.fault_text import culprits, headline
from cudainfo.report.summary.host_text import launch_clause
from cudainfo.report.summary.positions import doing, in_frame
from cudainfo.support.phrases import counted


def description(cohort: Cohort) -> list[str]:
    match cohort.state:
        case State.IDLE if cohort.has_stream_wait:
            return ["no kernel on its GPU, but a stream may be waiting in NCCL"]
        case State.IDLE:
            return ["idle, with no kernel on its GPU"]
        case State.FAULT:
            return [f"{headline(each)}{launch_clause(each.origin, False)}: {culprits(each)}" for each in cohort.faults]
        case State.RUNNING:
            return [f"{_threads(place)} in {_with_caller(place)}: {_doing(place)}" for place in cohort.places]


def differences(cohort: Cohort) -> list[str]:
    if cohort.extra_places is None or cohort.lacking_places is None:
        return [] if cohort.is_usual else description(cohort)
    extra = (f"{_threads(place)} in {_distinguished(place)}" for place in cohort.extra_places)
    return list(dict.fromkeys([*extra, *(f"no thread in {_distinguished(place)}" for place in cohort.lacking_places)]))


def state_lines(cohort: Cohort) -> list[str]:
    return (differences(cohort) if cohort.is_outlier else []) or description(cohort) or ["no readable warp"]


def _threads(place: Place) -> str:
    most = counted(place.most_threads, "thread")
    return most if place.fewest_threads == place.most_threads else f"{place.fewest_threads:,} to {most}"


def _doing(place: Place) -> str:
    return "in a collective" if place.is_collective else doing(place.activity, place.waiting_on)


def _where(place: Place) -> str:
    return place.kernel if place.is_whole_kernel and place.kernel else in_frame(place.frame)


def _with_caller(place: Place) -> str:
    return f"{_where(place)} (from {place.caller.label})" if place.caller else _where(place)


def _distinguished(place: Place) -> str:
    match place.differs_by:
        case None:
            return _where(place)
        case Distinction.KERNEL:
            return f"{_where(place)} (kernel {place.full_name})"
        case Distinction.CALLER:
            return _with_caller(place)
        case Distinction.ACTIVITY:
            return f"{_where(place)} ({_doing(place)})"
