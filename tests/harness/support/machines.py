"""Commands that start another as it would start on other machines, and for other users."""

import sys

# Docker's default profile answers unshare(2) with EPERM. The last numbers are Landlock's first call.
_REFUSING = """
import ctypes, os, platform, struct, sys
refused = [{"x86_64": 272, "aarch64": 97}[platform.machine()], *([444] if sys.argv[1] == "both" else [])]
rules = [(0x20, 0, 0, 0), *(r for n in refused for r in [(0x15, 0, 1, n), (6, 0, 0, 0x50001)]), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *rule) for rule in rules))
libc = ctypes.CDLL(None)
assert not libc.prctl(38, 1, 0, 0, 0) and not libc.prctl(22, 2, struct.pack("HP", len(rules), ctypes.addressof(code)))
os.execvp(sys.argv[2], sys.argv[2:])
"""
WITHOUT_NAMESPACES = (sys.executable, "-c", _REFUSING, "namespaces")
WITH_NEITHER = (sys.executable, "-c", _REFUSING, "both")
AS_AN_ORDINARY_USER = ("unshare", "--map-user=1000", "--map-group=1000")  # who owns our files, and has no privilege
