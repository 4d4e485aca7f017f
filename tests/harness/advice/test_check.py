import json
import os
import subprocess
import sys
import zipfile

import pytest

from torchmatrix.results.record import Evidence, Outcome, Scenario, Status

OLD = "torch==2.1.2 lightning==2.1.4"
NEW = "torch==2.5.1 lightning==2.5.6"


def titles(problems):
    return [problem["title"] for problem in problems]


def test_a_measured_stack_works_with_its_evidence_and_date(measured):
    answer = measured.check(f"{OLD} numpy==1.26.4 setuptools==69.0.0")
    assert (answer.status, answer.verdict, answer.basis, answer.mend) == (0, "works", "measured", None)
    assert answer.found == {"torch": "2.1.2", "lightning": "2.1.4", "numpy": "1.26.4", "setuptools": "69.0.0"}
    assert "7 of 7 scenarios passed on CPU (2026-03-04)" in answer.text


def test_known_issues_in_corners_are_caveats_unless_the_question_is_strict(measured):
    answer = measured.check(NEW)
    assert (answer.status, len(answer.caveats)) == (0, 2)
    assert "Use the default scaler" in measured("check", "stack.txt", "-v").text
    strict = measured.check(NEW, "--strict")
    assert (strict.status, titles(strict.problems)) == (1, ["A custom scaler is refused"])  # the other is intended
    assert strict.mend["changes"] == ["lightning==2.1.4", "setuptools<81"]
    assert measured.check(NEW, "--strict", "--feature", "checkpoints,ddp").status == 0


def test_a_named_feature_is_broken_where_half_of_it_is(measured):
    assert measured.check(NEW, "--feature", "fsdp").status == 1
    named = measured.check(NEW, "--feature", "checkpoints")
    assert named.status == 0 and len(named.caveats) == 1 and "scaler" not in named.text


def test_torchs_own_known_issues_are_caveats_beside_a_library_too(measured):
    with (measured.root / "known_issues.toml").open("a") as file:
        file.write(
            '[[issue]]\nid = "sum"\ntitle = "Sums are off"\nwhen = { torch = ">=2.5" }\n'
            'scenarios = ["torch/test.py::sum"]\nerror = "off"\ncause = "Order."\nworkaround = "None."'
        )
    assert "Sums are off" in titles(measured.check(NEW).caveats)


def test_known_issues_in_core_training_break_a_stack(measured):
    answer = measured.check("torch==2.5.1 fairscale==0.4.13")
    assert (answer.status, titles(answer.problems)) == (1, ["Sharded training gives other weights"])
    assert answer.mend["command"] == "pip install torch==2.1.2 fairscale==0.4.13 'numpy<2'"
    assert measured.check("torch==2.5.1 fairscale==0.4.13", "--feature", "pipeline").status == 0


@pytest.mark.parametrize("outcome", ["failed", "hung", "crashed"])
def test_an_unexplained_failure_breaks_a_stack(project, outcome):
    project.publish("2.5.1 lightning=2.5.6", {"resume": outcome})
    answer = project.check(NEW)
    assert answer.status == 1 and f"resume {outcome}, and no known issue" in answer.text
    assert answer.mend is None


def test_slowness_breaks_nothing(project):
    slow = Scenario("lightning/test.py::time", Outcome.FAILED, Evidence.CPU, features=("ddp",), timing=True)
    project.publish("2.5.1 lightning=2.5.6", more=[slow])
    assert project.check(NEW, "--feature", "ddp").status == 0


@pytest.mark.parametrize(
    "fields",
    [
        {"selection": ("-k", "weights")},
        {"status": Status.ERROR},
        {"scenarios": ()},
        {"outcomes": {"weights": "error"}},
        {
            "outcomes": dict.fromkeys(
                ("weights", "losses", "shards", "scaler", "resume", "resave", "objects"), "needs-hardware"
            )
        },
    ],
    ids=["partial", "our error", "empty", "core error", "all skipped"],
)
def test_what_did_not_run_proves_nothing(project, fields):
    project.publish("2.5.1 lightning=2.5.6", **fields)
    answer = project.check(NEW)
    assert (answer.status, answer.verdict) == (3, "unknown") and answer.doubts


def test_a_feature_that_is_lacking_or_never_ran_does_not_work(measured):
    assert "These versions lack fsdp" in titles(
        measured.check("torch==2.5.1 lightning==1.9.5", "--feature=fsdp").problems
    )
    assert measured.check(NEW, "--feature", "tensor-parallel").status == 3
    assert measured.check(NEW, "--feature", "collectives").status == 0  # from torch alone


@pytest.mark.parametrize("stack", ["torch==2.5.0 lightning==2.5.6", "torch==2.5.1 pytorch-lightning==2.5.6"])
def test_a_neighbour_decides_unless_only_a_measurement_will_do(measured, stack):
    answer = measured.check(stack)
    assert (answer.status, answer.verdict, answer.basis) == (0, "works", "expected")
    assert "WORKS (expected)" in answer.text and "same series, on CPU: torch 2.5.1, lightning 2.5.6" in answer.text
    strict = measured.check(stack, "--measured-only")
    assert (strict.status, strict.verdict, strict.basis) == (3, "unknown", "expected")
    assert measured.check(NEW, "--measured-only").status == 0


def test_another_series_is_unknown(measured):
    answer = measured.check("torch==2.5.1 lightning==2.4.0")
    assert (answer.status, answer.basis, answer.mend["changes"][0]) == (3, "expected", "lightning==2.5.6")


def test_a_known_issue_whose_scenario_could_not_run_is_still_a_caveat(project):
    project.publish("2.5.1 lightning=2.5.6", {"scaler": "needs-hardware", "objects": "weights-only"})
    caveats = {each["known_issue"]: each["basis"] for each in project.check(NEW).caveats}
    assert caveats == {"scaler": "expected", "weights-only": "measured"}


def test_a_mend_moves_to_the_last_release_of_another_series(measured):
    measured.publish("2.5.1 lightning=2.5.0")

    assert measured.check("torch==2.5.1 lightning==2.4.0").mend["changes"] == ["lightning==2.5.6"]


def test_several_libraries_are_answered_from_pairs_unless_measured_together(measured):
    answer = measured.check(f"{OLD} fairscale==0.4.13")
    assert (answer.status, answer.basis) == (0, "expected") and "one by one, and not together" in answer.text
    measured.publish("2.1.2 lightning=2.1.4 fairscale=0.4.13", status=Status.UNINSTALLABLE, reason="No solution")
    together = measured.check(f"{OLD} fairscale==0.4.13")
    assert (together.status, together.basis, together.mend["changes"][0]) == (1, "measured", "lightning==2.5.6")


def test_numpy_2_and_setuptools_82_are_mended_without_moving_the_stack(measured):
    answer = measured.check(f"{OLD} numpy==2.0.1 setuptools==82.0.0")
    assert answer.status == 1 and titles(answer.problems) == ["Lightning cannot be imported without pkg_resources"]
    assert sorted(answer.mend["changes"]) == ["numpy<2", "setuptools<81"]


@pytest.mark.parametrize(
    ("more", "verdict", "basis", "changes"),
    [
        ("setuptools==81.0.0", "works", "expected", None),  # a known issue says that only 82 fails
        ("numpy==2.0.1", "unknown", "expected", ["numpy<2"]),  # none says which NumPy does
        ("numpy", "unknown", "expected", ["numpy<2"]),
        ("", "works", "measured", None),
    ],
)
def test_a_package_outside_a_pin_is_not_blamed_without_a_record(measured, more, verdict, basis, changes):
    answer = measured.check(f"{OLD} {more}")
    assert (answer.verdict, answer.basis, answer.mend and answer.mend["changes"]) == (verdict, basis, changes)
    assert "It was measured with" in answer.text


def test_a_package_that_is_not_listed_is_a_doubt_once_a_plain_install_is_seen_to_break(measured):
    plain = {"variant": "no-extra-pins", "packages": {"numpy": "2.2.6", "setuptools": "80.0"}}
    measured.publish("2.1.2 lightning=2.1.4", status=Status.BROKEN_IMPORT, **plain)
    assert [measured.check(f"{OLD} {more}").status for more in ("", "numpy<2", "numpy==2.2.6")] == [3, 0, 1]


def test_a_package_that_an_installed_environment_lacks_counts(measured):
    (site := measured.root / "venv/lib/python3.10/site-packages").mkdir(parents=True)
    (measured.root / "venv/pyvenv.cfg").write_text("")
    for name, version in {"torch": "2.5.1", "lightning": "2.1.4"}.items():
        (info := site / f"{name}-{version}.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    answer = measured.ask("check", "venv")
    assert (answer.status, answer.mend["changes"]) == (1, ["setuptools<81"])


def test_a_known_issue_of_the_users_python_counts(measured):
    assert measured.check("torch==2.1.2 fairscale==0.4.6", "--python", "3.10").status == 0
    answer = measured.check("torch==2.1.2 fairscale==0.4.6", "--python", "3.11")
    assert (answer.status, answer.mend["changes"][0]) == (1, "fairscale==0.4.13")
    assert "used Python 3.10" in answer.notes[0]


def test_ranges_are_judged_by_what_a_fresh_install_takes(measured):
    answer = measured.check("torch>=2 lightning>=2.5")
    assert (answer.status, answer.assessed) == (0, {"torch": "2.5.1", "lightning": "2.5.6"})
    assert "!=2.6.2" in answer.text
    assert measured.check("torch fairscale").status == 1
    assert measured.check("torch>=3").status == 3


def test_a_range_stops_where_the_library_declares(measured):
    assert measured.check("torch==1.13.1 lightning").assessed == {"torch": "1.13.1", "lightning": "2.1.4"}
    assert "pip refuses" in measured.check("torch==1.13.1 lightning==2.5.6").problems[0]["title"]


@pytest.mark.parametrize("stack", ["torch==2.5.1 lightning==2.6.2", f"{NEW} pytorch-lightning==2.6.2"])
def test_a_compromised_release_is_broken_and_never_run(measured, stack):
    answer = measured.check(stack, "--run")
    assert answer.status == 1 and "compromised" in answer.problems[0]["title"] and "Nothing is run" in answer.text
    assert answer.mend["changes"] == [stack.split()[-1].replace("2.6.2", "2.5.6")]


def test_two_lightnings_get_a_warning(measured):
    assert "two different versions" in measured.check(f"{NEW} pytorch-lightning==2.1.4").notes[0]
    assert not measured.check(f"{NEW} pytorch-lightning==2.5.6").notes


def test_a_build_from_source_is_unknown(measured):
    assert measured.check("torch==2.5.1 git+https://example.com/a/lightning.git").status == 3


def test_a_cpu_result_never_answers_for_a_gpu(measured):
    assert measured.check(NEW, "--gpu").status == 3
    measured.publish("2.5.1 lightning=2.5.6", {"weights": "hung"}, target="gpu-2", folder=measured.root / "runs")
    assert measured.check(NEW, "--gpu").status == 1
    assert "broken on a GPU" in measured.check(NEW).text


def test_a_library_that_needed_more_gpus_is_not_green_for_the_passes_of_another(measured):
    stack, run = "2.5.1 lightning=2.5.6 fairscale=0.4.13", {"target": "gpu-1", "folder": measured.root / "runs"}
    waiting = dict.fromkeys(("oss", "sharded", "pipe"), "needs-hardware")
    on_a_gpu = [Scenario("lightning/test_x.py::test_on_a_gpu", Outcome.PASSED, Evidence.GPU)]
    measured.publish(stack, waiting, more=on_a_gpu, **run)
    assert measured.check(f"{NEW} fairscale==0.4.13", "--gpu").verdict == "unknown"

    on_a_gpu.append(Scenario("fairscale/test_x.py::test_on_a_gpu", Outcome.PASSED, Evidence.GPU))
    measured.publish(stack, waiting, more=on_a_gpu, **run)
    assert measured.check(f"{NEW} fairscale==0.4.13", "--gpu").verdict == "works"


def test_an_own_run_speaks_only_for_the_same_packages(measured):
    own = {"variant": "here", "packages": {"numpy": "2.3.0"}, "folder": measured.root / "runs"}
    measured.publish("2.5.1 lightning=2.5.6", {"weights": "failed"}, **own)
    assert [measured.check(f"{NEW} {numpy}").status for numpy in ("numpy==2.3.0", "numpy==2.2.0", "")] == [1, 0, 0]


def test_results_are_found_under_any_name_and_only_the_needed_ones_are_read(project):
    (project.root / "runs").mkdir()
    (project.root / "runs" / "hparams.json").write_text("{}")
    project.publish("2.5.1 lightning=2.5.6").rename(project.published / "mine.json")
    project.publish("2.1.2 fairscale=0.4.6").write_text("damaged")
    assert project.check(NEW).status == 0
    assert project.check(NEW, "--no-published").status == 3
    (project.root / "stack.txt").write_text("torch==2.1.2\nfairscale==0.4.6")
    assert "is damaged" in project("check", "stack.txt").text


@pytest.mark.parametrize(
    "arguments",
    [["nowhere.txt"], ["."], [], ["stack.txt", "--feature", "fdsp"], ["stack.txt", "--results", "nowhere"]],
)
def test_bad_input_exits_2(project, arguments):
    (project.root / "stack.txt").write_text("torch")
    assert project("check", *arguments).status == 2


def test_the_current_environment_is_read_without_importing_it_or_the_run_machinery(measured):
    for name, version in {"torch": "2.5.1+cpu", "lightning": "2.5.6"}.items():
        (info := measured.root / "site" / f"{name}-{version}.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    command = [sys.executable, "-X", "importtime", "-m", "torchmatrix", "check", "--json", "--no-published"]
    env = {**os.environ, "PYTHONPATH": str(measured.root / "site")}
    done = subprocess.run([*command, "--results", "published"], env=env, capture_output=True, text=True)
    assert (done.returncode, json.loads(done.stdout)["found"]["torch"]) == (0, "2.5.1")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported and not imported & {"torchmatrix.session", "filelock", "psutil", "rich", "yaml", "torch"}


def test_run_measures_a_file_in_a_new_cell_with_the_files_own_packages(toy):
    (toy.root / "stack.txt").write_text("--no-index\ntorch==2.0.0\nlightning==1.5.0\nnumpy<2")
    assert toy("check", "stack.txt", "--no-published").returncode == 3
    assert toy("check", "stack.txt", "--no-published", "--run").returncode == 0
    assert [(r["variant"], r["packages"]["numpy"]) for r in toy.results()] == [("own-pins", "1.26.0")]
    assert toy("check", "stack.txt", "--no-published").returncode == 0
    (toy.root / "stack.txt").write_text("torch==2.0.0\nlightning==1.2.0")
    done = toy("check", "stack.txt", "--no-published", "--run")
    assert done.returncode == 1 and "test_double failed" in done.stdout and "lightning==1.5.0" in done.stdout


def test_run_measures_the_current_environment_in_place(toy):
    site = toy.root / "site"
    for wheel in (*toy.index.folder.glob("torch/*2.0.0*.whl"), *toy.index.folder.glob("lightning/*1.2.0*.whl")):
        zipfile.ZipFile(wheel).extractall(site)
    before = toy.environments()
    assert toy("check", "--no-published", "--run", PYTHONPATH=str(site)).returncode == 1
    assert ([result["variant"] for result in toy.results()], toy.environments()) == (["here"], before)
    assert toy("check", "--no-published", PYTHONPATH=str(site)).returncode == 1
