"""Records the training in any Python process, for `torchmatrix compare`. docs/compare.md explains the method."""

from __future__ import annotations

import json
import os

from torchmatrix.inject.hooks import around_import
from torchmatrix.inject.recorder import renames, seeds
from torchmatrix.results.traces import LOADED, ORDERS, Orders


def start() -> None:
    with open(os.environ[ORDERS], encoding="utf-8") as file:
        orders = Orders(**json.load(file))
    renames.rename_as_mv_does()
    if orders.seed is not None:
        seeds.seed_everything(orders.seed)
    around_import("torch", lambda: None, lambda: _attach(orders))


def _attach(orders: Orders) -> None:
    from torchmatrix.inject.recorder.patches import attach  # it imports torch

    if orders.seed is not None:
        seeds.seed_torch(orders.seed)
    attach(orders)
    with open(os.path.join(orders.traces, LOADED), "w"):
        pass
