"""The search for the fewest pins, on more files than real installs would allow."""

import dataclasses
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from torchmatrix.experiments.additions import Additions
from torchmatrix.experiments.reviving.attempts import Attempt
from torchmatrix.experiments.reviving.plans import InstallPlan
from torchmatrix.experiments.reviving.searching import Search
from torchmatrix.experiments.reviving.steps import INSTALL, TRAINING, TriedStep
from torchmatrix.matrix.locks import Lock

IMPORT = TriedStep("import one")
KNOWS_NOTHING = SimpleNamespace(
    unseen_problems=lambda attempt: [], catalogues_mends=lambda attempt: [], pins_for=lambda error, attempt: []
)


class MovedOn:
    """Every package has gone from 1 to 2. The training needs some of them back, and its error names none."""

    def __init__(self, count, needed):
        self.then = {f"package{number}": "1" for number in range(count)}
        self.needed = {f"package{number}==1" for number in needed}
        self.tried = set()

    @property
    def installs(self):
        return len(self.tried)

    def resolved(self, plan, day):
        return self.then

    def with_a_wheel(self, pins, python):
        return pins

    def attempt(self, plan):
        self.tried.add(frozenset(plan.pins))
        versions = {name: "1" if f"{name}==1" in plan.pins else "2" for name in self.then}
        return Attempt(plan, versions, {} if self.needed <= {*plan.pins} else {TRAINING: "RuntimeError: no"})


def pins_found(files, judge=KNOWS_NOTHING):
    today = files.attempt(InstallPlan("3.11", Lock(""), [], Additions(), []))
    *_, best = Search(files, judge, ["2024-01-01"]).improvements(today)
    return {*best.plan.pins}


@given(st.integers(1, 100), st.data())
def test_up_to_three_needed_pins_are_found_and_no_other(count, data):
    files = MovedOn(count, data.draw(st.sets(st.integers(0, count - 1), min_size=1, max_size=3)))

    assert pins_found(files) == files.needed


@given(st.sets(st.integers(0, 199), min_size=4))
def test_a_search_that_runs_out_of_installs_gives_pins_that_work(needed):
    files = MovedOn(200, needed)

    assert pins_found(files) >= files.needed and files.installs <= 31


def test_the_packages_that_the_catalogue_would_move_are_tried_before_halving():
    files = MovedOn(200, range(0, 200, 25))
    ranges = [[f"package{number}<1.5" for number in range(0, 200, 25)]]
    judge = SimpleNamespace(**{**vars(KNOWS_NOTHING), "catalogues_mends": lambda attempt: ranges})

    assert pins_found(files, judge) == files.needed


class Scripted(MovedOn):
    """`outcome` gives the failures of a set of pins."""

    def __init__(self, count, outcome):
        super().__init__(count, ())
        self.outcome = outcome

    def attempt(self, plan):
        made = dataclasses.replace(super().attempt(plan), failures=self.outcome({*plan.pins}))
        return dataclasses.replace(made, versions={} if INSTALL in made.failures else made.versions)


def test_a_days_pins_that_mend_a_part_are_not_narrowed_where_another_remedy_mends_all():
    def outcome(pins):
        left = {TRAINING: "RuntimeError: no"} | ({} if "package70==1" in pins else {IMPORT: "ImportError: no"})
        return {} if "cure<2" in pins else left

    files = Scripted(100, outcome)
    judge = SimpleNamespace(**{**vars(KNOWS_NOTHING), "pins_for": lambda error, attempt: [["cure<2"]]})

    assert pins_found(files, judge) == {"cure<2"} and files.installs == 3


def test_an_earlier_pin_gives_way_to_a_later_one_that_conflicts_with_it():
    def outcome(pins):
        if {"one==2", "other<1"} <= pins:
            return {INSTALL: "No solution found: you require one==2 and other<1"}
        left = {TRAINING: "RuntimeError: other"} | ({} if "one==2" in pins else {IMPORT: "ImportError: one"})
        return {} if "other<1" in pins else left

    offers = {"catalogues_mends": lambda attempt: [["one==2"]], "pins_for": lambda error, attempt: [["other<1"]]}

    assert pins_found(Scripted(1, outcome), SimpleNamespace(**vars(KNOWS_NOTHING) | offers)) == {"other<1"}
