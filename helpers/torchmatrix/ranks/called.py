"""A rank's part in run_ranks: it calls the function, and stores its value."""

from __future__ import annotations

import pickle
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from torchmatrix.ranks.ending import Ending, EndingKind, ending_with
from torchmatrix.ranks.job import Job
from torchmatrix.ranks.presence import Presence, end_as_an_interpreter, leave_the_server
from torchmatrix.ranks.server import RunRank
from torchmatrix.ranks.wire import Wire

_ZIP = b"PK"  # how torch.save's files start, and no pickle does


def forked(function: Callable[..., object], arguments: Sequence[object]) -> RunRank:
    def run(job: Job, rank: int, wire: Wire, output: int) -> NoReturn:
        leave_the_server(job, rank)
        _serve(Presence(job, rank, wire, output), lambda: (function, arguments))

    return run


def store_call(job: Job, function: Callable[..., object], arguments: Sequence[object]) -> None:
    """For ranks that are fresh interpreters."""
    import cloudpickle

    try:
        (job.folder / "call").write_bytes(cloudpickle.dumps((function, arguments)))
    except Exception as error:
        raise TypeError(
            f"This process has started CUDA or a process group, so run_ranks() must pickle the function and its "
            f"arguments, and cannot: {error}. Pass plain data, and make the rest inside the function."
        ) from None


def run_stored(job: Job, rank: int, wire: Wire, output: int) -> NoReturn:
    sys.path[:] = job.sys_path
    _serve(Presence(job, rank, wire, output), lambda: pickle.loads((job.folder / "call").read_bytes()))


def load_value(job: Job, rank: int) -> Any:
    with open(job.folder / f"value-{rank}", "rb") as file:
        if not file.peek(len(_ZIP)).startswith(_ZIP):
            return pickle.load(file)
        import torch

        return torch.load(file, map_location="cpu", weights_only=False)


def _serve(presence: Presence, load: Callable[[], tuple[Callable[..., object], Sequence[object]]]) -> NoReturn:
    def call() -> None:
        function, arguments = load()
        presence.join()
        presence.send("running")
        stage.append("call")
        _store_value(presence, function(presence.world, *arguments))

    stage = ["setup"]
    _leave_pytest()
    presence.settle_in()
    presence.end(_attempt(call, stage), [], lambda: _attempt(end_as_an_interpreter, stage))


def _leave_pytest() -> None:
    """A rank that calls run_ranks itself is no test."""
    from torchmatrix.ranks.calling import callers

    del callers[1:]


def _attempt(run: Callable[[], None], stage: Sequence[str]) -> Ending:
    try:
        run()
    except BaseException as error:
        if pytest := sys.modules.get("pytest"):
            for kind, outcome in ((EndingKind.SKIPPED, pytest.skip), (EndingKind.XFAILED, pytest.xfail)):
                if isinstance(error, outcome.Exception):
                    return Ending(kind, str(error))
        frames = error.__traceback__
        while frames and frames.tb_next and frames.tb_frame.f_code.co_filename == __file__:
            frames = frames.tb_next
        message = "".join(traceback.format_exception_only(type(error), error)).strip()
        return ending_with(error, message, "".join(traceback.format_exception(type(error), error, frames)), stage[-1])
    return Ending(EndingKind.PASSED)


def _store_value(presence: Presence, value: object) -> None:
    torch = sys.modules.get("torch")
    with open(presence.job.folder / f"value-{presence.world.rank}", "wb") as file:
        try:
            (torch.save if torch else pickle.dump)(value, file)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise TypeError(f"The function's value cannot be pickled: {error}. Return data or tensors.") from None
