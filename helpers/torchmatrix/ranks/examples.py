"""A rank's part in a hypothesis test. The pytest process draws each example, and new ranks run it."""

from __future__ import annotations

import base64
import itertools
import pickle
from collections.abc import Callable
from typing import Any

import pytest

from torchmatrix.ranks.wire import Wire


class Draws:
    """Stands for what `st.data()` gives. The first rank to make a draw has it made, and the others get the same."""

    wire: Wire
    _numbers = itertools.count()

    def draw(self, strategy: object, label: object = None) -> Any:
        self.wire.send("asks", number=next(self._numbers), question=as_text((strategy, label)))
        while self.wire.open and not (answers := self.wire.receive()):
            pass
        return from_text(answers[0]["answer"])


def as_text(value: object) -> str:
    import cloudpickle

    return base64.b64encode(cloudpickle.dumps(value)).decode()


def from_text(text: str) -> Any:
    return pickle.loads(base64.b64decode(text))


def with_example(item: pytest.Function, example: str, wire: Wire) -> Callable[..., None]:
    """The test's own function, which now takes only its fixtures."""
    import hypothesis
    from hypothesis.reporting import with_reporter

    body, Draws.wire = item.obj.hypothesis.inner_test, wire
    itself = [] if item.instance is None else [item.instance]

    def run(**fixtures: object) -> None:
        raised: list[BaseException] = []

        # Only for its surroundings, without which `assume` and `note` refuse to work.
        @hypothesis.settings(
            phases=[hypothesis.Phase.explicit],
            deadline=None,
            database=None,
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(hypothesis.strategies.none())
        @hypothesis.example(None)
        def once(_: None) -> None:
            try:
                with with_reporter(print):
                    body(*itself, **fixtures, **from_text(example))
            except BaseException as error:
                raised.append(error)

        once()
        if raised:
            raise raised[0]

    return run
