"""Lets this thread, and all that it starts, write only in some places. See the kernel's userspace-api/landlock."""

from __future__ import annotations

import os
import struct
from collections.abc import Sequence

from torchmatrix.session.isolation.kernel import call
from torchmatrix.session.isolation.terms import SHARED_MEMORY

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # on every architecture
_ASK_VERSION = _PATH_BENEATH = 1
_WRITE_FILE, _REMOVE_AND_MAKE, _MOVE, _TRUNCATE = 1 << 1, 0b1_1111_1111_0000, 1 << 13, 1 << 14
_SCOPE_SIGNALS = 1 << 1


def allow_writes_only_in(places: Sequence[str]) -> None:
    version = call("starting Landlock", _CREATE_RULESET, None, 0, _ASK_VERSION)
    of_files = _WRITE_FILE | (_TRUNCATE if version >= 3 else 0)
    of_folders = of_files | _REMOVE_AND_MAKE | (_MOVE if version >= 2 else 0)
    # With the scope, a launcher's `pkill python` ends only its own processes.
    handled = struct.pack("=QQQ", of_folders, 0, _SCOPE_SIGNALS if version >= 6 else 0)
    ruleset = call("starting Landlock", _CREATE_RULESET, handled, len(handled), 0)
    rights = {place: of_folders if os.path.isdir(place) else of_files for place in [*places, SHARED_MEMORY]}
    for place, allowed in {**rights, "/dev": of_files, "/proc": of_files}.items():  # GPUs are devices
        if os.path.exists(place):
            rule = struct.pack("=Qi", allowed, os.open(place, os.O_PATH))
            call(f"allowing {place}", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
    call("starting Landlock", _RESTRICT_SELF, ruleset, 0)
