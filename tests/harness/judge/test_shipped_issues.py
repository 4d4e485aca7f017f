"""The shipped known issues, against the published results."""

import dataclasses
from collections import defaultdict

import pytest

from torchmatrix.advice.issues import Issues
from torchmatrix.base import paths
from torchmatrix.catalogue.reach import load_reach
from torchmatrix.judge.judge import Judge
from torchmatrix.judge.verdicts import FEATURES
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.matrix.known_issues import Harm
from torchmatrix.readers.result_files import read_results
from torchmatrix.results.record import Gap, Outcome, Result, Scenario, Status


@pytest.fixture(scope="module")
def judge():
    return Judge(load_matrix())


@pytest.fixture(scope="module")
def published(judge):
    return [judge.apply(result) for result in read_results([paths.PUBLISHED_RESULTS])]


def test_each_states_its_harm():
    for text in (path.read_text() for path in paths.SHIPPED_SCENARIOS.rglob("known_issues.toml")):
        assert text.count("\nharm = ") == text.count("[[issue]]")


def test_each_says_when_it_strikes_and_was_counted_in_public_projects(judge):
    caveats = [each for each in Issues(judge).every if each.scenarios is not None]

    assert [each.id for each in caveats if not 0 < len(each.strikes) <= 60] == []
    # The survey came before Transformers' and TRL's issues, and before those that only the sweep shows.
    later = [
        each for each in caveats if {"transformers", "trl"} & {*each.packages} or (each.noted_as and not each.scenarios)
    ]
    counted = {each.id for each in caveats if each not in later}
    assert load_reach().projects >= 40 and counted == load_reach().found.keys()


def test_no_features_filter_hides_an_issue_that_its_scenarios_meet(judge, published):
    met = {(each.known_issue, name) for result in published for each in result.scenarios for name in each.features}
    declared = {each.id: each.features for each in judge.issues if each.features}

    assert [(issue, name) for issue, name in met if name not in declared.get(issue, [name])] == []
    assert {name for own in declared.values() for name in own} <= {*FEATURES}


def test_they_explain_every_published_red(published):
    assert [(result.label, each.id) for result in published for each in result.scenarios if each.outcome.red] == []
    assert [result.label for result in published if result.red] == []


def test_each_that_explains_a_gap_bounds_it_near_what_was_measured(judge, published):
    gaps, of_each_bound = defaultdict(float), defaultdict(list)
    for each in (each for result in published for each in result.scenarios if each.known_issue and each.gap):
        key = (each.known_issue, judge.by_id[each.known_issue].largest_gap(each.id, each.gap.step), each.id)
        gaps[key] = max(gaps[key], each.gap.size or 0)
    for (issue, bound, _), gap in gaps.items():
        of_each_bound[issue, bound] += [gap] if gap else []

    assert len(of_each_bound) > 25
    wide = (key for key, own in of_each_bound.items() if own and key[1] > min(3 * max(own), 12 * min(own)))
    assert list(wide) == []


@pytest.mark.parametrize(("size", "step", "explained"), [(0.0036, 5, True), (0.05, 5, False), (3.0, 0, False)])
def test_half_weights_hide_no_other_fault(judge, size, step, explained):
    reason = f"0.linear.weight differs from unsharded training {'after' if step else 'before'} training"
    id_ = "lightning/fsdp/test_fabric_fsdp.py::test_weights[bf16-auto]"
    failed = Scenario(id_, Outcome.FAILED, reason=reason, gap=Gap("0.linear.weight", size, 0.0024, step))

    judged = judge.apply(Result({"torch": "2.1.2", "lightning": "2.6.0"}, "cpu-2", Status.RAN, (failed,)))

    assert judged.scenarios[0].outcome is (Outcome.KNOWN_ISSUE if explained else Outcome.FAILED)


def test_a_scenario_that_has_never_passed_has_a_control_that_has(judge, published):
    scenarios = [each for result in published for each in result.scenarios]
    passed = {each.id for each in scenarios if each.outcome is Outcome.PASSED}
    never = {each.id for each in scenarios if each.known_issue} - passed
    controlled = {
        each.id for each in scenarios if each.known_issue and judge.by_id[each.known_issue].workaround_scenarios
    }

    assert never - controlled == set()
    assert [id_ for issue in judge.issues for id_ in issue.workaround_scenarios if id_ not in passed] == []


@pytest.mark.parametrize(("python", "rejects"), [("3.11.2", True), ("3.11.9", False)])
def test_what_python_does_decides_and_not_its_version(judge, python, rejects):
    issue = judge.by_id["colossalai-launch-brackets-ipv4"]
    failed = Scenario(issue.scenarios[0], Outcome.FAILED, reason="ValueError: An IPv4 address cannot be in brackets")
    result = Result({"python": python, "torch": "2.1.2", "colossalai": "0.3.6"}, "cpu-2", Status.RAN, (failed,))

    judged = judge.apply(dataclasses.replace(result, probes={"rejects-bracketed-ipv4": rejects}))

    assert (judged.scenarios[0].known_issue == issue.id) is rejects


def test_each_unreported_fault_of_a_newest_release_has_a_script_to_send_upstream(judge):
    newest = {name: library.versions[-1] for name, library in judge.matrix.libraries.items()}
    versions = {"torch": judge.matrix.torch[-1], **newest}
    unreported = (each for each in judge.issues if each.scenarios and not each.link and each.harm is not Harm.CHANGED)

    wanted = {each.id.replace("-", "_") for each in unreported if each.affects(judge.matrix, versions)}

    assert wanted == {file.stem for file in (paths.SHIPPED_SCENARIOS.parent / "upstream").glob("*.py")}
