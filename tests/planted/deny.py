"""deny.py ERRNO CALL[,CALL...] COMMAND...: runs the command with those system calls refused."""

import ctypes
import errno
import os
import struct
import sys

NUMBERS = {
    "pidfd_send_signal": 424,
    "pidfd_open": 434,
    "prctl": {"x86_64": 157, "aarch64": 167}.get(os.uname().machine),
}
LOAD_CALL_NUMBER, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
REFUSE, ALLOW = 0x0005_0000, 0x7FFF_0000
NO_NEW_PRIVILEGES, SET_SECCOMP, FILTER_MODE = 38, 22, 2

steps = [(LOAD_CALL_NUMBER, 0, 0, 0)]
for call in sys.argv[2].split(","):
    steps.append((JUMP_IF_EQUAL, 0, 1, NUMBERS[call]))
    steps.append((RETURN, 0, 0, REFUSE | getattr(errno, sys.argv[1])))
steps.append((RETURN, 0, 0, ALLOW))
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
program = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
prctl = ctypes.CDLL(None).prctl
for call in ([NO_NEW_PRIVILEGES, 1, 0], [SET_SECCOMP, FILTER_MODE, ctypes.addressof(program)]):
    assert prctl(*map(ctypes.c_ulong, [*call, 0, 0])) == 0
os.execvp(sys.argv[3], sys.argv[3:])
