"""Sourced in the real cuda-gdb, where `remove` takes a part of its Python away as a newer version might."""

import ctypes
import gc

import gdb


def remove(name):
    *owners, last = name.split(".")
    owner = gdb
    for part in owners:
        owner = getattr(owner, part)
    if isinstance(owner, type):
        # A class that is written in C refuses delattr.
        del gc.get_referents(owner.__dict__)[0][last]
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))
    else:
        delattr(owner, last)
    assert not hasattr(owner, last)


def remove_column(table, column):
    real = gdb.execute_mi

    def execute_mi(command, *words):
        reply = real(command, *words)
        if command == f"-cuda-info-{table}":
            for row in next(rows for key, rows in reply.items() if key.startswith("InfoCuda")):
                del row[column]
        return reply

    gdb.execute_mi = execute_mi
