"""Each collective against the same arithmetic done on one rank."""

import pytest
import torch
import torch.distributed as dist

from torchmatrix.kit.compare import assert_close
from torchmatrix.kit.torch.adapter import unless_gloo_lacks

pytestmark = [pytest.mark.ranks(2), pytest.mark.feature("collectives"), pytest.mark.catches("lost-message")]

REDUCTIONS = {"SUM": torch.sum, "PRODUCT": torch.prod, "MIN": torch.amin, "MAX": torch.amax}


@pytest.fixture
def rows(world):
    """Row r belongs to rank r. Small whole numbers, which every dtype holds and sums exactly."""
    rows = torch.tensor([[1, -2, 7, 4, 0, 6], [5, 3, -1, 8, 2, -3], [9, -4, 2, 1, -5, 3]], dtype=torch.float32)
    return rows[: world.size].to(world.device)


def assert_holds(name, actual, expected):
    __tracebackhide__ = True
    assert_close({f"the result of {name}": actual}, {f"the result of {name}": expected}, what="local arithmetic")


def test_all_reduce(world, rows):
    for dtype in (torch.float32, torch.float64, torch.float16, torch.int64):
        for name, reduce in REDUCTIONS.items():
            mine = rows[world.rank].to(dtype, copy=True)
            dist.all_reduce(mine, op=getattr(dist.ReduceOp, name))
            assert_holds(f"{name} in {dtype}", mine, reduce(rows, 0))


def test_all_reduce_average(world, rows):
    mine = rows[world.rank].clone()
    with unless_gloo_lacks(world, "ReduceOp.AVG"):
        dist.all_reduce(mine, op=dist.ReduceOp.AVG)
    assert_holds("AVG", mine, rows.mean(0))


def test_asynchronous_calls_keep_their_order(world, rows):
    tensors = [rows[world.rank] * factor for factor in range(1, 9)]
    for work in reversed([dist.all_reduce(tensor, async_op=True) for tensor in tensors]):
        work.wait()
    assert_holds("all_reduce", torch.stack(tensors), torch.stack([rows.sum(0) * factor for factor in range(1, 9)]))


def test_broadcast_and_reduce_from_each_root(world, rows):
    for root in range(world.size):
        received, total = rows[world.rank].clone(), rows[world.rank].clone()
        dist.broadcast(received, root)
        dist.reduce(total, root)
        assert_holds("broadcast", received, rows[root])
        if world.rank == root:
            assert_holds("reduce", total, rows.sum(0))


def test_all_gather(world, rows):
    parts = list(torch.zeros_like(rows))
    dist.all_gather(parts, rows[world.rank])
    assert_holds("all_gather", torch.stack(parts), rows)


def test_gather_then_scatter(world, rows):
    root = world.size - 1
    parts = list(torch.zeros_like(rows)) if world.rank == root else None
    received = torch.zeros_like(rows[0])
    with unless_gloo_lacks(world, "gather"):
        dist.gather(rows[world.rank], parts, dst=root)
        dist.scatter(received, parts and parts[::-1], src=root)
    assert_holds("scatter", received, rows.flip(0)[world.rank])


def test_all_gather_into_tensor(world, rows):
    gathered = torch.zeros_like(rows).flatten()
    with unless_gloo_lacks(world, "all_gather_into_tensor"):
        dist.all_gather_into_tensor(gathered, rows[world.rank])
    assert_holds("all_gather_into_tensor", gathered, rows.flatten())


@pytest.mark.parametrize("form", ["reduce_scatter", "reduce_scatter_tensor"])
def test_reduce_scatter(world, rows, form):
    mine, expected = rows[world.rank].clone(), rows.sum(0).chunk(world.size)[world.rank]
    received = torch.zeros_like(expected)
    with unless_gloo_lacks(world, form):
        getattr(dist, form)(received, list(mine.chunk(world.size)) if form == "reduce_scatter" else mine)
    assert_holds(form, received, expected)


def test_reduce_scatter_average(world, rows):
    expected = rows.mean(0).chunk(world.size)[world.rank]
    received = torch.zeros_like(expected)
    with unless_gloo_lacks(world, "reduce_scatter_tensor with ReduceOp.AVG"):
        dist.reduce_scatter_tensor(received, rows[world.rank].clone(), op=dist.ReduceOp.AVG)
    assert_holds("AVG", received, expected)


def test_all_to_all(world, rows):
    received = torch.zeros_like(rows[0])
    with unless_gloo_lacks(world, "all_to_all_single"):
        dist.all_to_all_single(received, rows[world.rank])
    assert_holds("all_to_all_single", received, rows.chunk(world.size, dim=1)[world.rank].flatten())


def test_send_and_receive(world, rows):
    # gloo sends only from the CPU, also where the ranks share a GPU.
    rows = rows.cpu() if world.backend == "gloo" else rows
    received, peer = torch.zeros_like(rows[0]), 1 - world.rank
    for sender in range(world.size):
        if world.rank == sender:
            dist.send(rows[sender], peer)
        else:
            dist.recv(received, peer)
    assert_holds("recv", received, rows[peer])


def test_objects(world):
    objects = [{"rank": rank, "text": "é" * 100**rank} for rank in range(world.size)]
    gathered, received = [None] * world.size, [objects[world.rank]]

    dist.all_gather_object(gathered, objects[world.rank])
    dist.broadcast_object_list(received, src=1)

    assert gathered == objects
    assert received == [objects[1]]


@pytest.mark.ranks(3)
def test_a_subgroup_leaves_out_the_other_ranks(world, rows):
    group, mine = dist.new_group([0, 2]), rows[world.rank].clone()
    if world.rank != 1:
        dist.all_reduce(mine, group=group)
    dist.broadcast(mine, src=2)
    assert_holds("all_reduce in a subgroup", mine, rows[0] + rows[2])
