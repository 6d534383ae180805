"""Lets `cudainfo.current()` find the debugger, whose layer it may not import."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

session: "Callable[[], Any] | None" = None
"""Set when the extension is loaded. Calling it returns the `api.sources.Debugger`."""
