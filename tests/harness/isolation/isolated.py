"""python isolated.py SCRIPT [--network] [WRITABLE...]: runs a shell script in the sandbox, and prints how it went."""

import json
import os
import sys
from pathlib import Path

from torchmatrix.environments.cache import Cache
from torchmatrix.environments.scratch import scratch_folder
from torchmatrix.session.commands import CommandJob, run_command
from torchmatrix.session.isolation.sandbox import Permissions, chosen_sandbox

script, *rest = sys.argv[1:]
permissions = Permissions("--network" in rest, tuple(Path(each) for each in rest if each != "--network"))
with scratch_folder(Cache.from_settings()) as work, chosen_sandbox(permissions, work) as sandbox:
    for number, part in enumerate(script.split("--then--")):
        job = CommandJob(("sh", "-c", part), work / "log", variables={"PYTHON": sys.executable})
        start, keep = (work / "kept", None) if number else (None, work / "kept")
        with sandbox.around(job, start=start, keep=keep) as (job, refusals):
            status = run_command(job, os.environ).status
    output = (work / "log").read_text()
    said = {"mechanism": sandbox.mechanism, "status": status, "output": output, "why": refusals.explaining(output)}
    sys.stdout.write(json.dumps({**said, **vars(refusals)}))
