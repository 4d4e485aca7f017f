"""What `compare` adds to a step of a model with 100M parameters. Run it on a quiet machine.

    python benchmarks/recording_cost.py [SELECTORS]

The time inside the recorder is measured at each step, since a step's own time varies by more than that.
"""

from __future__ import annotations

import json
import statistics
import sys
import tempfile
from pathlib import Path

from torchmatrix.cli.options import setup_for_commands
from torchmatrix.environments.scratch import scratch_folder
from torchmatrix.experiments.additions import Additions
from torchmatrix.experiments.comparing.narrowing import made_ready
from torchmatrix.experiments.comparing.recording import Recordings, Training
from torchmatrix.experiments.installations import lock_with
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.matrix.selectors import select_cells
from torchmatrix.session.runner import Session

STEPS = 4
TRAINING = """
import json, sys, time, torch
inside = [0.0]
if recorder := sys.modules.get("torchmatrix.inject.recorder.recorder"):
    def timed(method):
        def call(*arguments):
            start = time.perf_counter()
            method(*arguments)
            inside[0] += time.perf_counter() - start
        return call
    for name in ("module_called", "gradients_are_ready", "step_ended"):
        setattr(recorder.Recorder, name, timed(getattr(recorder.Recorder, name)))
torch.manual_seed(0)
layer = torch.nn.TransformerEncoderLayer(768, 12, 3072, dropout=0.0, batch_first=True)
model = torch.nn.Sequential(torch.nn.Embedding(20_000, 768), torch.nn.TransformerEncoder(layer, 12))
optimizer = torch.optim.AdamW(model.parameters())
for tokens in torch.randint(20_000, (int(sys.argv[1]), 2, 128)):
    start, inside[0] = time.perf_counter(), 0.0
    optimizer.zero_grad()
    model(tokens).square().mean().backward()
    optimizer.step()
    print(json.dumps([time.perf_counter() - start - inside[0], inside[0], sum(map(torch.numel, model.parameters()))]))
"""


def main(selectors: list[str]) -> None:
    session = Session(load_matrix(), setup_for_commands(False))
    installation = lock_with(session, select_cells(session.matrix, selectors)[0], Additions())
    with made_ready(session, "OLD", "", installation) as side, scratch_folder(session.cache) as work:
        recordings = Recordings(session, work, [], None, None)
        training = Training(("python", "-c", TRAINING, str(STEPS)), STEPS)
        store, leader = tempfile.mkdtemp(dir=work), Path()
        for name in ("recording", "storing", "imposing"):
            orders = {"recording": {}, "storing": {"store": store}, "imposing": {"store": store, "leader": str(leader)}}
            run = recordings.run(side, training, name, **orders[name])
            rows = [json.loads(line) for line in run.output.splitlines()[1 - STEPS :]]  # the first holds the start-up
            step, added, parameters = (statistics.median(column) for column in zip(*rows))
            print(
                f"{name}: {added:.2f} s added to a step of {step:.2f} s ({added / step:.1%}), {parameters:,} parameters"
            )
            leader = run.folder


if __name__ == "__main__":
    main(sys.argv[1:] or ["torch=2.13.0"])
