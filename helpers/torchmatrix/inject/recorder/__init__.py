"""Records the training in any Python process, for `torchmatrix compare`. docs/compare.md explains the method."""

from __future__ import annotations

import json
import os
import sys

from torchmatrix.inject.hooks import around_import
from torchmatrix.inject.recorder import renames, seeds
from torchmatrix.results.traces import LOADED, ORDERS, Orders


def start() -> None:
    with open(os.environ[ORDERS], encoding="utf-8") as file:
        orders = Orders(**json.load(file))
    if not orders.goes_on:
        renames.rename_as_mv_does()
    for real, copy in orders.moved.items():  # an editable install names the real folder
        inside = [entry for entry in sys.path if f"{entry}/".startswith(f"{real}/") and "-packages" not in entry]
        sys.path[:] = [
            copy + entry[len(real) :] if entry in inside and sys.prefix not in entry else entry for entry in sys.path
        ]
    if orders.seed is not None:
        seeds.seed_everything(orders.seed)
    around_import("torch", lambda: None, lambda: _attach(orders))


def _attach(orders: Orders) -> None:
    from torchmatrix.inject.recorder.patches import attach  # it imports torch

    seeds.start_torch(orders.seed)
    attach(orders)
    with open(os.path.join(orders.traces, LOADED), "w"):
        pass
