"""Runs a command under a seccomp profile in Docker's format: confine.py PROFILE COMMAND...

A system call that the profile does not name kills the process, so that none goes unnoticed.
"""

import ctypes
import json
import os
import sys
from pathlib import Path
from typing import Any

# From libseccomp's seccomp.h.
KILL_PROCESS = 0x8000_0000
ACTIONS = {"SCMP_ACT_ALLOW": 0x7FFF_0000, "SCMP_ACT_ERRNO": 0x0005_0000}
OPERATORS = {"SCMP_CMP_EQ": 4, "SCMP_CMP_MASKED_EQ": 7}
UNKNOWN_CALL = -1


class Comparison(ctypes.Structure):
    _fields_ = (
        ("index", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("value", ctypes.c_uint64),
        ("second_value", ctypes.c_uint64),
    )


def load(profile: dict[str, Any]) -> None:
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(ctypes.c_uint32(KILL_PROCESS)))
    for rule in profile["syscalls"]:
        action = ctypes.c_uint32(ACTIONS[rule["action"]] | rule.get("errnoRet", 0))
        comparisons = [
            Comparison(it["index"], OPERATORS[it["op"]], it["value"], it.get("valueTwo", 0))
            for it in rule.get("args", [])
        ]
        array = (Comparison * len(comparisons))(*comparisons)
        for name in rule["names"]:
            # Container runtimes and systemd also pass over names that are too new.
            if (number := library.seccomp_syscall_resolve_name(name.encode())) != UNKNOWN_CALL:
                assert not library.seccomp_rule_add_array(
                    context, action, number, len(array), array
                )
    assert not library.seccomp_load(context)


if __name__ == "__main__":
    load(json.loads(Path(sys.argv[1]).read_text()))
    os.execvp(sys.argv[2], sys.argv[2:])
