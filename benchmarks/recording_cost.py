"""What `compare` adds to a step of a model with 100M parameters. Run it on a quiet machine.

    python benchmarks/recording_cost.py [SELECTORS]

The time inside the recorder is measured at each step, since a step's own time varies by more than that.
"""

from __future__ import annotations

import dataclasses
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

from torchmatrix.cli.options import setup_for_commands
from torchmatrix.environments.scratch import scratch_folder
from torchmatrix.experiments.additions import Additions
from torchmatrix.experiments.comparing.narrowing import made_ready
from torchmatrix.experiments.comparing.recording import Recordings, Seeds, TrainingCommand
from torchmatrix.experiments.installations import lock_with
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.matrix.selectors import select_cells
from torchmatrix.session.isolation.sandbox import Permissions, Sandbox
from torchmatrix.session.isolation.terms import Mechanism
from torchmatrix.session.runner import Session

STEPS = 4
TRAINING = """
import gc, json, sys, time, torch
inside = [0.0]
if patches := sys.modules.get("torchmatrix.inject.recorder.patches"):
    def timed(method):
        def call(*arguments):
            start = time.perf_counter()
            method(*arguments)
            inside[0] += time.perf_counter() - start
        return call
    for each in (each for each in gc.get_objects() if type(each) is patches._Patches):
        each._tell = timed(each._tell)
torch.manual_seed(0)
layer = torch.nn.TransformerEncoderLayer(768, 12, 3072, dropout=0.0, batch_first=True)
model = torch.nn.Sequential(torch.nn.Embedding(20_000, 768), torch.nn.TransformerEncoder(layer, 12))
optimizer = torch.optim.AdamW(model.parameters())
for tokens in torch.randint(20_000, (int(sys.argv[1]), 2, 128)):
    start, inside[0] = time.perf_counter(), 0.0
    optimizer.zero_grad()
    (model(tokens).square().mean() * float(sys.argv[2])).backward()
    optimizer.step()
    print(json.dumps([time.perf_counter() - start - inside[0], inside[0], sum(map(torch.numel, model.parameters()))]))
"""


def main(selectors: list[str]) -> None:
    session = Session(load_matrix(), setup_for_commands(False))
    installation = lock_with(session, select_cells(session.matrix, selectors)[0], Additions())
    with made_ready(session, "OLD", "", installation) as side, scratch_folder(session.cache) as work:
        sandbox = Sandbox(Mechanism.NONE, Permissions(), work)
        recordings = Recordings(session, sandbox, work, [], Seeds(threads=os.cpu_count() or 1), None)
        training = TrainingCommand(("python", "-c", TRAINING, str(STEPS)), STEPS)
        stored, leader = {"store": tempfile.mkdtemp(dir=work), "detailed": True}, Path()
        for name in ("recording", "storing", "imposing"):
            orders = {"recording": {}, "storing": stored, "imposing": {**stored, "leader": str(leader)}}
            # The follower's last bits differ, as they do whenever it is needed.
            own = dataclasses.replace(training, command=(*training.command, "1.0000002" if name == "imposing" else "1"))
            run = recordings.run(side, own, name, **orders[name])
            lines = run.log.read_text().splitlines()[1 - STEPS :]  # the first holds the start-up
            rows = list(map(json.loads, lines))
            step, added, parameters = (statistics.median(column) for column in zip(*rows))
            print(
                f"{name}: {added:.2f} s added to a step of {step:.2f} s ({added / step:.1%}), {parameters:,} parameters"
            )
            leader = run.folder


if __name__ == "__main__":
    main(sys.argv[1:] or ["torch=2.13.0"])
