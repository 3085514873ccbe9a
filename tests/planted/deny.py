"""deny.py ERRNO CALL[,CALL...] COMMAND...: runs the command with those system calls refused."""

import ctypes
import errno
import os
import struct
import sys

NUMBERS = {"pidfd_send_signal": 424, "pidfd_open": 434, "landlock": 444} | {
    "x86_64": {"prctl": 157, "unshare": 272, "mount": 165},
    "aarch64": {"prctl": 167, "unshare": 97, "mount": 40},
}.get(os.uname().machine, {})
LOAD_CALL_NUMBER, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
REFUSE, ALLOW = 0x0005_0000, 0x7FFF_0000
NO_NEW_PRIVILEGES, SET_SECCOMP, FILTER_MODE = 38, 22, 2


def deny(calls, error=errno.EPERM):
    steps = [(LOAD_CALL_NUMBER, 0, 0, 0)]
    for call in calls:
        steps.append((JUMP_IF_EQUAL, 0, 1, NUMBERS[call]))
        steps.append((RETURN, 0, 0, REFUSE | error))
    steps.append((RETURN, 0, 0, ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
    prctl = ctypes.CDLL(None).prctl
    for call in ([NO_NEW_PRIVILEGES, 1, 0], [SET_SECCOMP, FILTER_MODE, ctypes.addressof(program)]):
        assert prctl(*map(ctypes.c_ulong, [*call, 0, 0])) == 0


if __name__ == "__main__":
    deny(sys.argv[2].split(","), getattr(errno, sys.argv[1]))
    os.execvp(sys.argv[3], sys.argv[3:])
