"""Whether another user could have replaced what is about to be loaded or run."""

from __future__ import annotations

import os
import stat

from cudainfo.errors import Unavailable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pathlib import Path

VARIABLE = "CUDAINFO_TRUST"
_MOST_LINKS = 40


def distrust(path: str | Path) -> str | None:
    """Why another user could have replaced this file or folder, or None.

    Others can still add to a sticky folder such as /tmp, so ask about the very file that is to be used. A path that
    does not exist is judged by the part that does: ask again after making it.
    """
    try:
        ahead = os.path.join("" if os.path.isabs(path) else os.getcwd(), path).split("/")[::-1]
        vouched = [os.path.realpath(folder) for folder in os.environ.get(VARIABLE, "").split(":") if folder[:1] == "/"]
        if any(_is_within(os.path.realpath(path), each) for each in vouched):
            return None
        folder, links = "/", 0
        # Link by link, as the kernel goes: whoever can replace a link decides where it leads.
        while ahead:
            here = os.path.normpath(os.path.join(folder, ahead.pop()))
            status = os.lstat(here)
            if reason := _flaw(here, status):
                return reason
            if not stat.S_ISLNK(status.st_mode):
                folder = here
            elif (links := links + 1) > _MOST_LINKS:
                return f"{path} is a loop of links"
            else:
                target = os.readlink(here)
                folder = "/" if os.path.isabs(target) else folder
                ahead += target.split("/")[::-1]
    except (FileNotFoundError, NotADirectoryError):
        pass
    except (OSError, ValueError) as error:
        return f"{path} cannot be examined ({getattr(error, 'strerror', error)})"
    return None


def refusal(path: str | Path, folder: str | Path | None = None) -> Unavailable | None:
    """Like `distrust`, with the remedy: to vouch for `folder`, or else for the file's own folder."""
    if (reason := distrust(path)) is None:
        return None
    real = os.path.realpath(path)
    if folder is None or not _is_within(real, os.path.realpath(folder)):
        folder = real if os.path.isdir(real) else os.path.dirname(real)
    return Unavailable(reason, f"correct that, or vouch for it with {VARIABLE}={os.path.realpath(folder)}")


def _is_within(path: str, folder: str) -> bool:
    return os.path.commonpath((path, folder)) == folder


def _flaw(path: str, status: os.stat_result) -> str | None:
    if status.st_uid not in _trusted_users():
        return f"{path} belongs to another user, {_user_name(status.st_uid)}"
    mode = status.st_mode
    if stat.S_ISLNK(mode) or (stat.S_ISDIR(mode) and mode & stat.S_ISVTX):
        return None
    if mode & stat.S_IWOTH:
        return f"{path} can be written by every user"
    if mode & stat.S_IWGRP and (_has_access_list(path) or not _is_private_group(status.st_gid)):
        return f"{path} can be written by other users of its group"
    return None


def _trusted_users() -> tuple[int, ...]:
    """Whoever owns this very code can run anything already: a site's installer, or the user outside a container."""
    return 0, os.geteuid(), os.stat(__file__).st_uid


def _user_name(user: int) -> str:
    import pwd

    try:
        return pwd.getpwuid(user).pw_name
    except KeyError:
        return f"number {user}"


def _is_private_group(group: int) -> bool:
    """Many systems give each user a group of the same name, and make files writable by it."""
    import grp
    import pwd

    try:
        entry = grp.getgrgid(group)
        user = pwd.getpwnam(entry.gr_name)
    except KeyError:
        return False
    return user.pw_uid in _trusted_users() and user.pw_gid == group and set(entry.gr_mem) <= {user.pw_name}


def _has_access_list(path: str) -> bool:
    """With one, the group's bits stand for everybody that it names."""
    try:
        return bool(os.getxattr(path, "system.posix_acl_access"))
    except OSError:
        return False
