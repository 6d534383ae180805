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
    here = os.path.dirname(os.path.realpath(loader))  # \
    above, owners = os.path.dirname(here), (0, os.geteuid(), os.stat(here).st_uid)  # \
    for root in folders or [above, os.path.dirname(above)]:  # \
        package = os.path.join(root, "cudainfo")  # \
        bootstrap = os.path.join(package, "debugger", "bootstrap.py")  # \
        # Above a stray copy of this file, as in /tmp, anyone may have put a package of that name. \
        if os.path.isfile(bootstrap) and (folders or os.lstat(package).st_uid in owners):  # \
            runpy.run_path(bootstrap)["load"](folders)  # \
            return  # \
    sys.stderr.write("%s cannot find cudainfo; write it again with `cudainfo gdb --install`.\n" % loader)  # \
_load_cudainfo(_cudainfo_folders, _load_cudainfo.__code__.co_filename)  # \
del _load_cudainfo, _cudainfo_folders
