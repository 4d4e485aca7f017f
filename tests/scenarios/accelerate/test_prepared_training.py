"""A prepared model, optimizer, loader and scheduler, against one process that trains on the whole batch."""

import pytest
import torch
from accelerate.utils import DistributedDataParallelKwargs, GradientAccumulationPlugin
from accelerate_adapter import accelerator_for, prepared, train_an_epoch

from torchmatrix import RunIf
from torchmatrix.kit.compare import ROUNDING, assert_close, assert_same_on_every_rank, gradients_of, weights_of
from torchmatrix.kit.models import Mlp, loss_of, seeded
from torchmatrix.kit.reference import adam, sgd, wrap_in_ddp
from torchmatrix.kit.torch.adapter import require_bf16
from torchmatrix.kit.unsharded import everyones_batches, train_on_whole_batches

pytestmark = [RunIf(accelerate=True), pytest.mark.ranks(2), pytest.mark.feature("ddp")]
doubles = pytest.mark.catches("doubled-gradients")


@pytest.fixture
def data(world):
    return everyones_batches(world, Mlp.sample, steps=6)


class Frozen(Mlp):
    def __init__(self):
        super().__init__()
        self[0].requires_grad_(False)


class Tied(Mlp):
    def __init__(self):
        super().__init__()
        self.insert(4, self[2])


class Unused(Mlp):
    def __init__(self):
        super().__init__()
        self.idle = torch.nn.Parameter(torch.ones(1))


@doubles
@pytest.mark.parametrize(
    ("make_model", "ddp"),
    [
        pytest.param(Mlp, {}, id="plain"),
        pytest.param(Frozen, {}, id="frozen"),
        pytest.param(Tied, {}, id="tied"),
        pytest.param(Unused, {"find_unused_parameters": True}, id="unused"),
        pytest.param(Mlp, {"gradient_as_bucket_view": True, "static_graph": True}, id="static-graph"),
    ],
)
def test_weights(world, data, make_model, ddp):
    accelerator = accelerator_for(world, kwargs_handlers=[DistributedDataParallelKwargs(**ddp)])
    net, model, optimizer, loader = prepared(accelerator, data, make_model)

    train_an_epoch(accelerator, model, optimizer, loader)

    assert accelerator.unwrap_model(model) is net
    assert_close(weights_of(net), train_on_whole_batches(world, make_model, data).final, ROUNDING, "one process")


@doubles
@pytest.mark.no_stand_in
def test_weights_with_no_stand_in(world, data):
    test_weights(world, data, Mlp, {})


@pytest.mark.catches("never-wrapped")
def test_adam_trains_as_under_torchs_ddp(world, data):
    reference = wrap_in_ddp(world, seeded(Mlp))
    steps = adam(reference.parameters())
    for batch in data[world.rank]:
        steps.zero_grad()
        loss_of(reference, batch).backward()
        steps.step()
    accelerator = accelerator_for(world)
    net, *parts = prepared(accelerator, data, make_optimizer=adam)

    train_an_epoch(accelerator, *parts)

    assert_close(weights_of(net), weights_of(reference.module), what="torch's DDP")


@pytest.mark.catches("never-wrapped")
def test_every_rank_starts_from_the_weights_of_the_first(world):
    net = seeded(Mlp, world.rank)

    accelerator_for(world).prepare(net)

    assert_same_on_every_rank(weights_of(net))


@doubles
@pytest.mark.parametrize(
    ("steps", "options"),
    [
        pytest.param(2, {}, id="two"),
        pytest.param(3, {}, id="three"),
        pytest.param(3, {"sync_each_batch": True}, id="synced-each-batch"),
    ],
)
def test_accumulation(world, data, steps, options):
    accelerator = accelerator_for(
        world, gradient_accumulation_plugin=GradientAccumulationPlugin(num_steps=steps, **options)
    )
    net, *parts = prepared(accelerator, data)

    train_an_epoch(accelerator, *parts)

    assert_close(weights_of(net), train_on_whole_batches(world, Mlp, data, steps).final, ROUNDING, "one process")


@doubles
@pytest.mark.parametrize("with_the_loader", [True, False], ids=["ends-with-the-epoch", "runs-across-epochs"])
def test_a_window_that_an_epoch_leaves_open(world, data, with_the_loader):
    """Windows of four, in two epochs of six batches. Each batch weighs a quarter, also in a window of two."""
    twice, model = [2 * own for own in data], seeded(Mlp).to(world.device)
    steps = sgd(model.parameters())
    for start, end in [(0, 4), (4, 6), (6, 10), (10, 12)] if with_the_loader else [(0, 4), (4, 8), (8, 12)]:
        steps.zero_grad()
        sum(loss_of(model, batch) / 4 / world.size for own in twice for batch in own[start:end]).backward()
        steps.step()
    plugin = GradientAccumulationPlugin(num_steps=4, sync_with_dataloader=with_the_loader)
    accelerator = accelerator_for(world, gradient_accumulation_plugin=plugin)
    net, *parts = prepared(accelerator, data)

    for _ in range(2):
        train_an_epoch(accelerator, *parts)

    assert_close(weights_of(net), weights_of(model), ROUNDING, "one process")


@doubles
def test_no_sync_keeps_the_gradients_on_their_rank(world, data):
    accelerator, own = accelerator_for(world), seeded(Mlp).to(world.device)
    net, model, _, _ = prepared(accelerator, data)
    loss_of(own, data[world.rank][0]).backward()

    with accelerator.no_sync(model):
        accelerator.backward(loss_of(model, data[world.rank][0]))

    assert_close(gradients_of(net), gradients_of(own), what="this rank's own")


@pytest.mark.catches("clipping-ignored")
@pytest.mark.parametrize("steps", [1, 2])
def test_clipping_by_norm(world, data, steps):
    accelerator = accelerator_for(world, gradient_accumulation_steps=steps)
    net, model, *parts = prepared(accelerator, data)

    train_an_epoch(accelerator, model, *parts, before_step=lambda: accelerator.clip_grad_norm_(model.parameters(), 0.1))

    assert_close(
        weights_of(net), train_on_whole_batches(world, Mlp, data, steps, max_norm=0.1).final, ROUNDING, "one process"
    )


@pytest.mark.catches("clipping-ignored")
def test_clipping_by_value(world, data):
    accelerator, whole = accelerator_for(world), seeded(Mlp).to(world.device)
    net, model, _, _ = prepared(accelerator, data)
    sum(loss_of(whole, own[0]) / world.size for own in data).backward()

    accelerator.backward(loss_of(model, data[world.rank][0]))
    accelerator.clip_grad_value_(model.parameters(), 0.02)

    assert_close(
        gradients_of(net), {k: v.clamp(-0.02, 0.02) for k, v in gradients_of(whole).items()}, ROUNDING, "one process"
    )


@pytest.mark.feature("precision")
@pytest.mark.catches("never-wrapped")
@pytest.mark.parametrize("steps", [1, 2])
@pytest.mark.parametrize("name", ["bf16", pytest.param("fp16", marks=RunIf(min_cuda_gpus=2))])
def test_mixed_precision_is_torchs_autocast(world, data, name, steps):
    if name == "bf16":
        require_bf16(world)
    reference, scale = wrap_in_ddp(world, seeded(Mlp)), 2.0**16 if name == "fp16" else 1.0
    plain = sgd(reference.parameters())
    for number, batch in enumerate(data[world.rank], 1):
        with torch.autocast(world.device.type, {"bf16": torch.bfloat16, "fp16": torch.float16}[name]):
            output = reference(batch[0])
        (torch.nn.functional.cross_entropy(output.float(), batch[1]) / steps * scale).backward()
        if number % steps == 0:
            for weight in reference.parameters():
                weight.grad /= scale
            plain.step()
            plain.zero_grad()
    accelerator = accelerator_for(world, mixed_precision=name, gradient_accumulation_steps=steps)
    net, model, *parts = prepared(accelerator, data)

    train_an_epoch(accelerator, model, *parts)

    assert_close(weights_of(net), weights_of(reference.module), ROUNDING, "DDP under autocast")
    assert model(data[0][0][0]).dtype == torch.float32


@pytest.mark.catches("scheduler-never-steps")
@pytest.mark.parametrize(
    ("options", "loaders", "steps"),
    [
        # A schedule is written for one process, which would take a step for each rank's batch.
        pytest.param({}, {}, 12, id="once-for-each-rank"),
        pytest.param({"gradient_accumulation_steps": 3}, {}, 4, id="accumulated"),
        pytest.param({}, {"split_batches": True}, 12, id="split-batches"),
        pytest.param({"step_scheduler_with_optimizer": False}, {}, 6, id="by-itself"),
    ],
)
def test_a_scheduler_takes_its_number_of_steps(world, data, options, loaders, steps):
    accelerator = accelerator_for(world, loaders, **options)
    _, model, optimizer, loader = prepared(accelerator, data)
    scheduler = accelerator.prepare(torch.optim.lr_scheduler.ExponentialLR(optimizer.optimizer, 0.5))

    train_an_epoch(accelerator, model, optimizer, loader, scheduler=scheduler)

    assert optimizer.param_groups[0]["lr"] == scheduler.get_last_lr()[0] == 0.05 * 0.5**steps
