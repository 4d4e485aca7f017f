"""Drawing, shrinking and grouping, on libraries that are only functions from a program to its notes."""

import itertools
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from torchmatrix.experiments.sweeping.checks import Check, Manner
from torchmatrix.experiments.sweeping.drawing import draw
from torchmatrix.experiments.sweeping.hunting import hunt
from torchmatrix.experiments.sweeping.programs import PLAIN, Choice, Space
from torchmatrix.judge.observations import Noted
from torchmatrix.matrix.families import Family, Slot
from torchmatrix.results.changes import SetAside

FLAGS = [f"flag{number}" for number in range(12)]


def argument(name, default="False", types=("bool",), literals=()):
    return {"name": name, "default": default, "types": list(types), "literals": list(literals)}


def space_of(*sides, **keys):
    slots = {"main": Slot(("lib.Trainer",)), "helpers": Slot(("lib.helpers.*",), "one")}
    signatures = [
        {"lib.Trainer": {"lib.Trainer": trainer}, "lib.helpers.*": {f"lib.helpers.{n}": a for n, a in helpers.items()}}
        for trainer, helpers in sides
    ]
    return Space(Family(name="lib/toy", template="", imports="", rows=10, slots=slots, **keys), signatures)


SPACE = space_of((list(map(argument, FLAGS)), {}))


def on(*flags):
    return frozenset(Choice(f"Trainer.{flag}", "True") for flag in flags)


def observed(error="", **notes):
    return Noted("".join(f"[0] {name}: {json.dumps(value)}\n" for name, value in notes.items()), error)


class Invented(Check):
    def __init__(self, new):
        super().__init__(SPACE)
        self.new = new

    def runs(self, program, manner=Manner()):  # noqa: B008
        return observed(weights=0, logged=0), observed(**{"weights": 0, "logged": 0, **self.new(program, manner)})


def found_in(new, programs, tries=500):
    hunted = hunt(Invented(new), programs, tries, lambda message: None)
    return {(each.program, each.differences[0].name, each.set_aside) for each in hunted.findings}, hunted.left


def test_options_get_the_edges_of_their_types_and_those_with_none_are_reported():
    trainer = [argument("steps", "1", ["int", "NoneType"]), argument("mode", "'a'", [], ["'a'", "'b'"])]
    space = space_of(([*trainer, argument("path", "''", [])], {"Needy": [argument("source", None, [])]}))

    assert space.values == {"Trainer.steps": ("None", "0", "3"), "Trainer.mode": ("'b'",)}
    assert space.lacking_values == ["Trainer.path", "Needy.source"]


def test_only_what_both_sides_have_is_compared_and_a_default_that_moved_is_tried_both_ways():
    old = [argument("kept"), argument("removed")], {"Gone": []}
    new = [argument("kept", "True"), argument("added")], {"Fresh": []}

    assert space_of(old, new).values == {"Trainer.kept": ("True", "False")}
    assert space_of(new).values.keys() == {"Trainer.kept", "Trainer.added", "Fresh"}


@settings(max_examples=10)
@given(st.integers())
def test_every_two_options_meet_in_a_program_that_runs_unless_the_library_refuses_them(seed):
    def run(programs):
        return [[observed("flag0 excludes flag1" * (on("flag0", "flag1") <= each), weights=0)] for each in programs]

    drawn = draw(SPACE, run, seed, 60)

    unmet = [two for two in itertools.combinations(FLAGS, 2) if not any(on(*two) <= row for row in drawn.rows)]
    assert unmet == [("flag0", "flag1")]
    assert (drawn.pairs, drawn.pairs_met) == (66, 65)
    assert draw(SPACE, run, seed, 60) == drawn


def test_an_option_that_is_refused_alone_is_tried_with_the_one_that_its_error_names():
    def run(programs):
        return [[observed("flag2 needs flag5" * (each & on("flag2", "flag5") == on("flag2")))] for each in programs]

    assert draw(SPACE, run, 0, 4).alone[Choice("Trainer.flag2", "True")] == on("flag2", "flag5")


@given(st.sets(st.sampled_from(FLAGS), max_size=4))
def test_a_change_is_shrunk_to_its_cause_and_reported_once(cause):
    programs = [on(*FLAGS), on(*cause, "flag1"), on(*cause, "flag7", "flag8")]

    found = found_in(lambda program, _: {"weights": int(on(*cause) <= program)}, programs)

    assert found == ({(on(*cause), "weights", None)}, 0)


def test_a_loud_change_does_not_hide_a_quiet_one():
    def new(program, _):
        loud = on("flag0") <= program
        return {"weights": int(loud), "logged": int(loud or on("flag3", "flag4") <= program)}

    found, _ = found_in(new, [on(*FLAGS)])

    assert found == {(on("flag0"), "weights", None), (on("flag3", "flag4"), "logged", None)}


def test_a_difference_that_a_second_run_does_not_show_is_set_aside():
    found, _ = found_in(lambda program, manner: {"logged": int(not manner.fresh)}, [PLAIN, on("flag1")])

    assert found == {(PLAIN, "logged", SetAside.UNSTEADY)}


def test_what_there_were_no_tries_left_for_is_counted():
    assert found_in(lambda program, _: {"weights": int(len(program) > 2)}, [on(*FLAGS)], tries=0) == (set(), 1)
