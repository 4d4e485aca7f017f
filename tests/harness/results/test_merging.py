import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from invented import result, scenario
from torchmatrix.base.errors import BadInput
from torchmatrix.experiments.publishing import worth_keeping
from torchmatrix.judge.examining import Examination
from torchmatrix.judge.verdicts import Verdict
from torchmatrix.readers.result_files import read_results
from torchmatrix.results.files import write_result
from torchmatrix.results.merging import merge_results
from torchmatrix.results.record import Outcome, Status

PASS, FAIL = scenario(), scenario(outcome="failed")

results = st.lists(
    st.builds(
        lambda scenarios, **fields: result(*scenarios, **fields),
        st.lists(st.builds(scenario, st.sampled_from("ab"), st.sampled_from(Outcome)), unique_by=lambda each: each.id),
        target=st.sampled_from(["cpu-2", "cpu-2", "cpu-8", "gpu-2"]),
        status=st.sampled_from(["ran", "ran", *Status]),
        day=st.integers(1, 3),
        suite=st.sampled_from(["old", "new"]),
        selection=st.sampled_from([(), ("-k", "a")]),
    ),
    max_size=7,
)


def verdict(measured):
    return Examination(measured, {}).finding().verdict


def merged(*given):
    (measured,) = merge_results(given)
    return measured


@given(results, st.data())
def test_neither_order_nor_duplicates_change_a_merge(given, data):
    shuffled = data.draw(st.permutations([*given, *given[:2]]))

    assert merge_results(shuffled) == merge_results(given)
    assert worth_keeping(shuffled) == worth_keeping(given)


@given(results)
def test_what_is_kept_says_what_everything_said(given):
    def summary(these):
        return [(each.hardware, verdict(each), each.flaky, each.flaky_status) for each in merge_results(these)]

    assert summary(worth_keeping(given)) == summary(given)


def test_cpu_and_gpu_evidence_stay_apart():
    on_gpu = result(scenario(outcome="failed", evidence="gpu"), target="gpu-2")

    cpu, gpu = merge_results([on_gpu, result(PASS)])

    assert (cpu.hardware, verdict(cpu), cpu.flaky) == ("cpu", Verdict.WORKS, set())
    assert (gpu.hardware, verdict(gpu), gpu.flaky) == ("gpu", Verdict.BROKEN, set())


def test_a_pass_on_the_cpu_of_a_gpu_target_is_no_gpu_result():
    assert verdict(merged(result(PASS, target="gpu-2"))) is Verdict.UNKNOWN


def test_repeats_that_disagree_are_flaky_even_if_the_last_passed():
    measured = merged(result(FAIL), result(PASS, day=2))

    assert (measured.flaky, verdict(measured), measured.scenarios) == ({PASS.id}, Verdict.BROKEN, (FAIL,))


def test_a_known_issue_that_only_sometimes_shows_is_flaky():
    stale = scenario(outcome="failed", observed=Outcome.PASSED)

    measured = merged(result(scenario(outcome="known-issue")), result(stale, day=2))

    assert (measured.flaky, verdict(measured)) == ({PASS.id}, Verdict.BROKEN)


@pytest.mark.parametrize("day", [1, 3])
def test_an_import_that_only_sometimes_breaks_is_flaky(day):
    measured = merged(result(status="broken-import", day=day), result(PASS, day=2))

    assert measured.flaky_status


@pytest.mark.parametrize("changed", ["lock", "suite"])
def test_a_run_with_another_lock_or_suite_replaces_the_old_one(changed):
    measured = merged(result(FAIL), result(PASS, day=2, **{changed: "new"}))

    assert (measured.flaky, verdict(measured)) == (set(), Verdict.WORKS)


@pytest.mark.parametrize(
    "later",
    [
        result(status="error"),
        result(scenario(outcome="error")),
        result(scenario(outcome="needs-hardware")),
        result(scenario("test_other"), selection=("-k", "other")),
    ],
    ids=["error", "scenario-error", "nothing-ran", "partial"],
)
def test_a_run_that_says_less_hides_no_failure(later):
    measured = merged(result(FAIL), dataclasses.replace(later, date="2026-02-01", suite="new"))

    assert FAIL in measured.scenarios and not measured.partial


def test_skips_and_timings_give_no_verdict():
    skips = [scenario(name, name) for name in ("unsupported", "needs-hardware", "error")]

    assert verdict(merged(result(*skips, scenario("time", "failed", timing=True)))) is Verdict.UNKNOWN


@pytest.mark.parametrize(("text", "says"), [('{"format": 1, "vers', "is damaged"), ('{"format": 3}', "Upgrade")])
def test_a_bad_file_is_named(tmp_path, text, says):
    write_result(result(PASS), tmp_path)
    (tmp_path / "below").mkdir()
    (tmp_path / "below/bad.json").write_text(text)

    with pytest.raises(BadInput, match=rf"bad\.json.*{says}"):
        read_results([tmp_path])
