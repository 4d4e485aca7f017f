"""PipeRPCWrapper under mpirun, against the same layers in one process. Stages talk over MPI, and are led over RPC.

Neither needs NCCL, so where there are fewer GPUs than stages, the stages share them.
"""

import copy
import dataclasses

import pytest
from torch import nn

from torchmatrix import RunIf
from torchmatrix.kit.data import batches
from torchmatrix.kit.fairscale import layers
from torchmatrix.kit.fairscale.pipeline import (
    assert_same_trace,
    make_pipe,
    stages,
    step_own_optimizer,
    train_in_pipe,
    train_in_sequence,
)
from torchmatrix.kit.models import Mlp, seeded

pytestmark = [
    RunIf(fairscale=True, mpi=True),
    pytest.mark.feature("pipeline"),
    pytest.mark.usefixtures("any_gpu_or_stand_in"),
]

# With reused layers, micro-batches would reach a stage in no fixed order, and parallel layers would mix them up.
PLAIN_AND_REUSED = pytest.mark.parametrize(("reused", "chunks"), [(False, 2), (True, 1)], ids=["plain", "reused"])


def assert_pipe_matches_sequence(world, model, balance, chunks, **options):
    data = batches(world, (layers.WIDTH,), steps=2)

    actual = train_in_pipe(make_pipe(copy.deepcopy(model), balance, chunks), data, **options)
    expected = train_in_sequence(world, model, data, **options)

    assert_same_trace(actual, expected, "the sequential model")


@pytest.mark.ranks(2)
@pytest.mark.catches("doubled-stage-gradients")
def test_an_optimizer_on_each_worker(world, record_property):
    with stages(world, record_property) as leads:
        if leads:
            assert_pipe_matches_sequence(world, list(seeded(Mlp)), [2, 3], chunks=2, update=step_own_optimizer)


@pytest.mark.ranks(3, share_gpus=True)
@pytest.mark.catches("doubled-stage-gradients")
@PLAIN_AND_REUSED
def test_matches_sequential(world, record_property, reused, chunks):
    with stages(world, record_property) as leads:
        if leads:
            assert_pipe_matches_sequence(world, seeded(lambda: layers.three_stages(reused)), [2, 2, 1], chunks)


@pytest.mark.ranks(6, share_gpus=True)
@pytest.mark.feature("tensor-parallel")
@pytest.mark.catches("skipped-all-reduce")
@PLAIN_AND_REUSED
def test_parallel_layers_match_dense(world, record_property, reused, chunks):
    with stages(world, record_property, width=2) as leads:
        if leads:
            dense = seeded(lambda: layers.three_stages(reused))
            # The two pipelines are halves of one model, so they take the same data.
            data = batches(dataclasses.replace(world, rank=0), (layers.WIDTH,), steps=2, device=world.device)

            actual = train_in_pipe(make_pipe(layers.in_parallel(dense), [2, 2, 1], chunks), data)
            expected = train_in_sequence(world, dense, data)

            assert_same_trace(actual, layers.own_half(expected), "the dense model")


@pytest.mark.ranks(3, share_gpus=True)
@pytest.mark.catches("doubled-stage-gradients")
def test_layers_reused_in_the_final_stage(world, record_property):
    with stages(world, record_property) as leads:
        if leads:
            assert_pipe_matches_sequence(world, seeded(layers.reused_in_final_stage), [2, 2, 2], chunks=1)


@pytest.mark.ranks(3, share_gpus=True)
@pytest.mark.catches("swapped-tensors")
def test_several_tensors_cross_a_boundary(world, record_property):
    with stages(world, record_property) as leads:
        if leads:
            model = seeded(lambda: [layers.Fork(), layers.Cross(), layers.Join()])
            assert_pipe_matches_sequence(world, model, [1, 1, 1], chunks=2)


@pytest.mark.ranks(2)
@pytest.mark.catches("any-rank-may-construct")
def test_only_the_first_rank_may_construct(world, record_property):
    model = [nn.Linear(8, 8), nn.Tanh()]

    with stages(world, record_property) as leads:
        assert leads == (world.rank == 0)
        if leads:
            assert not make_pipe(model, [1, 1]).final_stage
        else:
            with pytest.raises(AssertionError):
                make_pipe(model, [1, 1])
