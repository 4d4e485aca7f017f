"""Runs a hypothesis test that has ranks. Its engine stays in the pytest process, and each example gets new ranks.

So every rank has the same example, and one that fails while its peers wait in a collective can still be shrunk.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import pytest

from torchmatrix.ranks.diagnosis import RanksFailed
from torchmatrix.ranks.examples import Draws, as_text, from_text
from torchmatrix.ranks.supervisor import Answer

RunRanks = Callable[[str, Answer, bool], None]  # the example, what answers its draws, and whether --pdb may stop it


def is_hypothesis_test(item: pytest.Function) -> bool:
    return hasattr(getattr(item.obj, "hypothesis", None), "inner_test")


def suit_settings(item: pytest.Function) -> None:
    """Ranks have their own timeout, and set up their fixtures again for each example."""
    import hypothesis

    test: Any = getattr(item.obj, "__func__", item.obj)
    own = test._hypothesis_internal_use_settings  # its pytest plugin reads them there, and offers no other way
    test._hypothesis_internal_use_settings = hypothesis.settings(
        own,
        deadline=None,
        report_multiple_bugs=False,
        phases=[phase for phase in own.phases if phase.name != "explain"],  # it traces the wrong process
        suppress_health_check=[*own.suppress_health_check, hypothesis.HealthCheck.function_scoped_fixture],
    )


def run_examples(item: pytest.Function, run_ranks: RunRanks) -> None:
    __tracebackhide__ = True
    import hypothesis

    handle = item.obj.hypothesis
    body = handle.inner_test
    last: list[Any] = []

    @functools.wraps(body)
    def in_ranks(*arguments: Any, **keywords: Any) -> None:
        __tracebackhide__ = True
        given = _drawn(item, inspect.signature(body).bind(*arguments, **keywords))
        data = next((each for each in given.values() if isinstance(each, hypothesis.strategies.DataObject)), None)
        answers: dict[int, str] = {}

        def answer(number: int, question: str) -> str:
            if number not in answers and data:
                answers[number] = as_text(data.draw(*from_text(question)))
            return answers[number]

        last[:] = as_text({name: Draws() if each is data and data else each for name, each in given.items()}), answer
        try:
            run_ranks(last[0], answer, False)
        except RanksFailed as failure:
            if "hypothesis.errors:UnsatisfiedAssumption" in failure.diagnosis.exception:
                hypothesis.reject()
            raise

    handle.inner_test = in_ranks
    try:
        type(item).runtest(item)
    except RanksFailed:
        if item.config.getoption("usepdb", False):
            run_ranks(last[0], last[1], True)
        raise
    finally:
        handle.inner_test = body


def _drawn(item: pytest.Function, bound: inspect.BoundArguments) -> Mapping[str, Any]:
    named: dict[str, Any] = {}
    for name, value in list(bound.arguments.items())[item.instance is not None :]:
        is_the_rest = bound.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
        named.update(value if is_the_rest else {name: value})
    return {name: value for name, value in named.items() if name not in inspect.signature(item.obj).parameters}
