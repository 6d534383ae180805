"""Debug logging, shown on standard error by CUDAINFO_LOG=debug."""

import os
import sys

VARIABLE = "CUDAINFO_LOG"


def debug(module: str, message: str, *values: object) -> None:
    """Imports `logging` only if needed, since the import adds a tenth to the time of a small command."""
    is_wanted = os.environ.get(VARIABLE, "").lower() == "debug"
    if is_wanted or "logging" in sys.modules:
        import logging

        if is_wanted and not (root := logging.getLogger("cudainfo")).handlers:
            root.setLevel(logging.DEBUG)
            root.addHandler(logging.StreamHandler())
            root.handlers[0].setFormatter(logging.Formatter("%(relativeCreated)6.0f ms %(name)s: %(message)s"))
        logging.getLogger(module).debug(message, *values)
