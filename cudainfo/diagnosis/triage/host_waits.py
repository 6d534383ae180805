"""Tells from a host's Python stack whether it may be waiting for another process."""

import re

from cudainfo.model.summary.host import Host

_WAITING_MODULE = re.compile(
    r"/python\d[\d.]*t?/(queue|threading|socket|selectors|ssl|multiprocessing|concurrent|asyncio)\b"
    r"|/torch/(distributed|multiprocessing|futures)/"
    r"|/(site|dist)-packages/(mpi4py|zmq|ray|grpc|redis|filelock)/|/device_communicators/"
)
_WAITING_CALL = re.compile(
    r"\b(get|put|join|acquire|accept|connect|select|poll|result|read(line)?|flock|lockf|(wait|recv|send)\w*"
    r"|\w*barrier|bcast|probe|(all_?)?(reduce|gather)v?|scatterv?|alltoallv?)\s*\(",
    re.IGNORECASE,
)
_DATA_LOADER = "/torch/utils/data/"


def may_wait_for_a_peer(host: Host) -> bool:
    """Judges the main thread by its innermost frame. A data loader waits only for the rank's own workers."""
    main = next(iter(host.python_threads), None)
    if not main or not (stack := main.stack) or any(_DATA_LOADER in frame.path for frame in stack):
        return False
    # A function that is written in C has no frame, so only its caller's line shows it.
    return main.is_polling or bool(_WAITING_MODULE.search(stack[0].path) or _WAITING_CALL.search(stack[0].source or ""))
