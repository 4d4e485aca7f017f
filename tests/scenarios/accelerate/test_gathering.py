"""What Accelerate's collectives give, against the values that the ranks put in."""

import pytest
import torch
from accelerate import utils
from accelerate_adapter import accelerator_for, numbers

from torchmatrix import RunIf
from torchmatrix.kit.compare import from_every_rank

pytestmark = [RunIf(accelerate=True), pytest.mark.ranks(2), pytest.mark.feature("collectives")]
communicates = pytest.mark.catches("collectives-stay-local")


@communicates
@pytest.mark.parametrize(
    ("count", "options", "drop_last"),
    [
        *(pytest.param(count, {}, False, id=f"{count}-samples") for count in (3, 7, 8, 9)),
        pytest.param(7, {"split_batches": True}, False, id="split"),
        pytest.param(7, {"dispatch_batches": True}, False, id="dispatched"),
        pytest.param(11, {}, True, id="drop-last"),
    ],
)
def test_metrics_count_each_sample_once(world, count, options, drop_last):
    accelerator = accelerator_for(world, options)
    loader = accelerator.prepare(numbers(count, drop_last=drop_last))

    seen = [accelerator.gather_for_metrics({"sample": batch})["sample"] for batch in loader]

    assert torch.cat(seen).tolist() == list(range(count - count % 4 * drop_last))


@communicates
def test_objects_for_metrics_count_each_sample_once(world):
    accelerator = accelerator_for(world)

    seen = [accelerator.gather_for_metrics(list(map(str, batch.tolist()))) for batch in accelerator.prepare(numbers(7))]

    assert [each for step in seen for each in step] == list("0123456")


@communicates
def test_a_validation_inside_an_epoch_leaves_both_counts_right(world):
    accelerator, inner, outer = accelerator_for(world), [], []
    training, validation = accelerator.prepare(numbers(7), numbers(5))

    for batch in training:
        inner.append(torch.cat([accelerator.gather_for_metrics(each) for each in validation]).tolist())
        outer += accelerator.gather_for_metrics(batch).tolist()

    assert (inner, outer) == ([list(range(5))] * 2, list(range(7)))


@communicates
@pytest.mark.parametrize(("reduction", "expected"), [("sum", 3), ("mean", 1.5)])
def test_reduce(world, reduction, expected):
    own = torch.tensor([world.rank + 1.0], device=world.device)

    assert (accelerator_for(world).reduce(own, reduction).item(), own.item()) == (expected, world.rank + 1)


@communicates
@pytest.mark.parametrize("in_front", [False, True], ids=["behind", "in-front"])
def test_rows_of_other_lengths_are_padded_and_gathered(world, in_front):
    accelerator, own = accelerator_for(world), torch.ones(1, world.rank + 1, device=world.device)

    rows = accelerator.gather(accelerator.pad_across_processes(own, dim=1, pad_index=9, pad_first=in_front))

    assert rows.tolist() == [[9, 1] if in_front else [1, 9], [1, 1]]


@communicates
def test_broadcast_and_objects(world):
    accelerator_for(world)

    assert utils.broadcast(torch.tensor([world.rank], device=world.device), from_process=1).item() == 1
    assert utils.gather_object([{"rank": world.rank}]) == [{"rank": 0}, {"rank": 1}]


@pytest.mark.catches("inputs-not-split")
@pytest.mark.parametrize("padded", [False, True], ids=["as-they-are", "padded"])
def test_inputs_are_split_between_the_ranks(world, padded):
    with accelerator_for(world).split_between_processes(list("abc"), apply_padding=padded) as own:
        assert from_every_rank(own) == [["a", "b"], ["c", "c"] if padded else ["c"]]
