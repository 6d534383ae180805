# cudainfo loader, format 1. Use it as `cuda-gdb -x cudainfo.py`, or source it in ~/.cuda-gdbinit.
#
# A cuda-gdb without Python reads this file as gdb commands. To it, a backslash joins the next line to a comment,
# so it sees only the echo, while Python sees everything else. Keep the backslashes.
# fmt: off
# \
"""
echo cudainfo needs a cuda-gdb with Python, and this one has none; install a Python from 3.10 to 3.12 with its\
 shared library for NVIDIA's cuda-gdb to find, or use conda-forge's cuda-gdb 13.1.\n
#"""  # \
_cudainfo_folders = []  # \
def _load_cudainfo(folders, loader):  # \
    import os, runpy, sys  # noqa: E401 \
    if sys.version_info < (3, 10):  # \
        sys.stderr.write("cudainfo needs Python 3.10 or later and this debugger has %d.%d; use a cuda-gdb "  # \
                         "that has a newer one, such as conda-forge's 13.1.\n" % sys.version_info[:2])  # \
        return  # \
    def is_exposed(path):  # A first check, since the full one is in the code that is yet to be loaded. \
        path, own = os.path.realpath(path), os.stat(loader)  # \
        for folder in os.environ.get("CUDAINFO_TRUST", "").split(":"):  # \
            if folder[:1] == "/" and path.startswith(os.path.join(os.path.realpath(folder), "")):  # \
                return False  # \
        while path != "/":  # \
            found, path = os.stat(path), os.path.dirname(path)  # \
            others = 0o002 if found.st_gid in (0, os.getegid(), own.st_gid) else 0o022  # \
            is_writable = found.st_mode & others and found.st_mode & 0o41000 != 0o41000  # \
            if is_writable or found.st_uid not in (0, os.geteuid(), own.st_uid):  # \
                return True  # \
        return False  # \
    above = os.path.dirname(os.path.dirname(os.path.realpath(loader)))  # \
    for root in folders or [above, os.path.dirname(above)]:  # \
        bootstrap = os.path.join(root, "cudainfo", "debugger", "bootstrap.py")  # \
        if os.path.isfile(bootstrap):  # \
            if is_exposed(bootstrap):  # \
                sys.stderr.write("cudainfo is not loaded, since another user can change %s (correct that, or "  # \
                                 "vouch for it with CUDAINFO_TRUST=%s).\n" % (bootstrap, os.path.abspath(root)))  # \
            else:  # \
                runpy.run_path(bootstrap)["load"](folders)  # \
            return  # \
    sys.stderr.write("%s cannot find cudainfo; write it again with `cudainfo gdb --install`.\n" % loader)  # \
_load_cudainfo(_cudainfo_folders, _load_cudainfo.__code__.co_filename)  # \
del _load_cudainfo, _cudainfo_folders
