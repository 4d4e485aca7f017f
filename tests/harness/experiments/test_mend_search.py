"""The search for the fewest pins, on more files than real installs would allow."""

from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from torchmatrix.experiments.additions import Additions
from torchmatrix.experiments.reviving.attempts import Attempt
from torchmatrix.experiments.reviving.plans import InstallPlan
from torchmatrix.experiments.reviving.searching import Search
from torchmatrix.experiments.reviving.steps import TRAINING
from torchmatrix.matrix.locks import Lock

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

    def versions_on(self, day, plan):
        return self.then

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
