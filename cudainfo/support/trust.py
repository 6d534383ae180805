"""Checks whether another user could have replaced a file that cudainfo picks up by itself.

What the user chose is not checked: their installation, their PATH, and any file or folder that they name.
"""

from __future__ import annotations

import os
import stat

from cudainfo.errors import Unavailable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pathlib import Path

VARIABLE = "CUDAINFO_TRUST"
_MAX_LINKS = 40


def why_untrusted(path: str | Path) -> str | None:
    """Returns why another user could have replaced this file or folder, or None.

    Others can add files to a sticky folder such as /tmp, so check the exact file that will be used. For a path that
    does not exist, only its existing ancestors are checked: check again after creating it.
    """
    try:
        remaining = os.path.join("" if os.path.isabs(path) else os.getcwd(), path).split("/")[::-1]
        if _is_listed_as_trusted(path):
            return None
        folder, links = "/", 0
        # Resolve one component at a time, as the kernel does: whoever can replace a symlink chooses its target.
        while remaining:
            here = os.path.normpath(os.path.join(folder, remaining.pop()))
            status = os.lstat(here)
            if reason := _why_replaceable(here, status):
                return reason
            if not stat.S_ISLNK(status.st_mode):
                folder = here
            elif (links := links + 1) > _MAX_LINKS:
                return f"{path} is a loop of links"
            else:
                target = os.readlink(here)
                folder = "/" if os.path.isabs(target) else folder
                remaining += target.split("/")[::-1]
    except (FileNotFoundError, NotADirectoryError):
        pass
    except (OSError, ValueError) as error:
        return f"{path} cannot be examined ({getattr(error, 'strerror', error)})"
    return None


def refusal(path: str | Path) -> Unavailable | None:
    """Like `why_untrusted`, with the remedy."""
    reason = why_untrusted(path)
    return None if reason is None else _with_remedy(reason, path)


def planted(path: Path) -> Unavailable | None:
    """The check for data that a team shares: it fails only for a stranger's file in a folder that is open to all."""
    try:
        owner, is_public = os.lstat(path).st_uid, os.stat(path.parent).st_mode & stat.S_IWOTH
    except OSError:
        return None
    if not is_public or owner in _trusted_users() or _is_listed_as_trusted(path):
        return None
    return _with_remedy(f"it belongs to another user, {_user_name(owner)}, in a folder that every user can write", path)


def _with_remedy(reason: str, path: str | Path) -> Unavailable:
    real = os.path.realpath(path)
    folder = real if os.path.isdir(real) else os.path.dirname(real)
    return Unavailable(reason, f"correct that, or vouch for it with {VARIABLE}={folder}")


def _is_listed_as_trusted(path: str | Path) -> bool:
    folders = (os.path.realpath(folder) for folder in os.environ.get(VARIABLE, "").split(":") if folder[:1] == "/")
    return any(os.path.commonpath((os.path.realpath(path), folder)) == folder for folder in folders)


def _why_replaceable(path: str, status: os.stat_result) -> str | None:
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
    """The owner of cudainfo's code (a site's installer, or the user outside a container) can run anything already."""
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
    """With an ACL, the group bits apply to every user and group that it names."""
    try:
        return bool(os.getxattr(path, "system.posix_acl_access"))
    except OSError:
        return False
