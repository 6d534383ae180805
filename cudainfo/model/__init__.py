"""Plain records of GPU state, and the protocols through which they are read."""

from cudainfo.errors import Unavailable as Unavailable
from cudainfo.model.protocols import *  # noqa: F403
from cudainfo.model.records import *  # noqa: F403
