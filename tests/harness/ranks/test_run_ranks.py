import os
import subprocess
import sys
import textwrap
import warnings

import psutil
import pytest

import torchmatrix
from inner_pytest import InnerPytest
from torchmatrix import RanksFailed
from torchmatrix.session.variables import cell_variables


def run_ranks(*arguments, **options):
    return torchmatrix.run_ranks(*arguments, init=False, **options)


def test_each_ranks_value_comes_back_from_a_new_process_and_none_is_left():
    offset, before = 10, psutil.Process().children()

    values = run_ranks(lambda world, factor: (offset + world.rank * factor, os.getpid()), 3, 2)

    assert [value for value, _ in values] == [10, 12, 14]
    assert len({os.getpid(), *(pid for _, pid in values)}) == 4
    assert psutil.Process().children() == before


def fail_on_the_last(world):
    if world.rank == world.size - 1:
        raise KeyError("no such shard")


@pytest.mark.parametrize(
    ("function", "kind", "words"),
    [
        (fail_on_the_last, KeyError, r"(?s)rank 1: KeyError: 'no such shard'.*in fail_on_the_last"),
        (lambda world: os._exit(0), RanksFailed, "exited with status 0"),
        (lambda world: world.rank and os.read(os.pipe()[0], 1), RanksFailed, "hung.*rank 1 in"),
        (lambda world: lambda: 0, TypeError, "cannot be pickled"),
    ],
)
def test_a_rank_that_goes_wrong_raises(function, kind, words):
    with pytest.raises(kind, match=words) as raised:
        run_ranks(function, 2, timeout=3)

    assert isinstance(raised.value, RanksFailed)


def test_warnings_reach_the_caller():
    with pytest.warns(FutureWarning, match="soon") as caught:
        run_ranks(lambda world: warnings.warn("soon", FutureWarning, stacklevel=1), 2)

    assert len(caught) == 1


@pytest.mark.parametrize(("arguments", "options"), [((print, 0), {}), ((2, print), {}), ((print, 3), {"nodes": 2})])
def test_a_wrong_call_is_explained(arguments, options):
    with pytest.raises(TypeError, match=r"run_ranks\(\) takes"):
        run_ranks(*arguments, **options)


SCRIPT = """
import torch, torch.distributed as dist, torchmatrix

def train(world, rows):
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 1))
    model(rows[world.rank :: world.size]).mean().backward()
    return {"gradient": model.module.weight.grad, "size": dist.get_world_size()}

rows = torch.arange(12.0).view(4, 3)
torch.ones(999, 999, requires_grad=True).square().sum().backward()  # which starts OpenMP's threads
(one,), two = (torchmatrix.run_ranks(train, n, rows) for n in (1, 2))
print(one["gradient"].tolist(), [each["gradient"].tolist() for each in two], two[1]["size"])
"""


def test_a_plain_script_compares_two_ranks_with_one(tmp_path, torch_python):
    command = [torch_python, "-c", textwrap.dedent(SCRIPT)]

    done = subprocess.run(command, env=cell_variables(torch_python, tmp_path), capture_output=True, text=True)

    assert done.stdout == "[[4.5, 5.5, 6.5]] [[[4.5, 5.5, 6.5]], [[4.5, 5.5, 6.5]]] 2\n", done.stderr


def test_a_process_that_cannot_be_forked_starts_fresh_interpreters(tmp_path):
    script = """
        import sys, types, torchmatrix
        sys.modules["torch.cuda"] = types.SimpleNamespace(is_initialized=lambda: True)
        print(torchmatrix.run_ranks(lambda world: (world.rank, "torch.cuda" in sys.modules), 2, init=False))
    """

    done = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True)

    assert done.stdout == "[(0, False), (1, False)]\n", done.stderr


def test_in_a_test_it_obeys_the_plugins_options_and_gives_the_outcome(tmp_path):
    source = """
        import os, pytest, torchmatrix
        def test_wide(): torchmatrix.run_ranks(print, 3, init=False)
        def test_crash(): torchmatrix.run_ranks(lambda world: os.abort(), 2, init=False)
        def test_skip(): torchmatrix.run_ranks(lambda world: pytest.skip("no"), 2, init=False)
        @pytest.mark.ranks(1, init=False)
        def test_nested(): assert torchmatrix.run_ranks(lambda world: world.size, 2, init=False) == [2, 2]
    """

    run = InnerPytest(tmp_path, source).run("--tm-max-ranks=2")

    assert list(run.outcomes.values()) == ["needs-hardware", "crashed", "unsupported", "passed"], run.output
