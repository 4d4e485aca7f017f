"""`check --install`, with real installs from an index whose packages have moved on since the file was written."""

import json
import os
import re
import signal
import subprocess

import pytest

from torchmatrix.environments.releases import File, Release
from torchmatrix.experiments.additions import Additions
from torchmatrix.experiments.reviving import dating
from torchmatrix.experiments.reviving.attempts import Attempt
from torchmatrix.experiments.reviving.plans import InstallPlan
from torchmatrix.experiments.reviving.suspects import pins_within_the_lines, unlisted_packages
from torchmatrix.matrix.locks import Lock
from torchmatrix.readers.listing import InstallStep
from torchmatrix.readers.whole_lists import PipInstall
from toy_index import ToyIndex

THEN, NOW = "2024-03-01", "2026-03-01"
TORCH = """
import types
class Anything:
    __init__ = lambda self, *arguments, **options: None
    __call__ = __getattr__ = lambda self, *arguments, **options: self
def __getattr__(name):
    if name.startswith("__"): raise AttributeError(name)
    return Anything()
"""
FOR_NUMPY_1 = """
from importlib.metadata import version
if version("numpy") >= "2": raise ImportError("_ARRAY_API not found")
"""
MASKED = """
import quiet
from importlib.metadata import version
if quiet.LIMIT: raise ImportError("libGL.so.1: cannot open shared object file")
if version("numpy") >= "2": raise ValueError("quiet says: numpy.dtype size changed")
"""
# Each release: its day, its code and what it requires.
RELEASES = {
    ("torch", "1.13.0"): (THEN, TORCH, []),
    ("torch", "2.0.0"): (THEN, TORCH, []),
    ("setuptools", "70.0"): (THEN, "", []),
    ("setuptools", "82.0"): (NOW, "", []),
    ("tuner", "1.0"): (THEN, "from hub import download", ["hub", "paint", "quiet"]),
    ("hub", "1.0"): (THEN, "download = 1", []),
    ("hub", "2.0"): (NOW, "", []),
    ("paint", "1.0"): (THEN, "", []),
    ("paint", "2.0"): (NOW, "", []),
    ("quiet", "1.0"): (THEN, "LIMIT = 1", []),
    ("quiet", "2.0"): (NOW, "LIMIT = 0", []),
    ("subtle", "1.0"): (THEN, "import quiet\nassert quiet.LIMIT, 'a fault that names nobody'", ["paint", "quiet"]),
    ("screen", "1.0"): (THEN, "raise ImportError('libGL.so.1: cannot open shared object file')", []),
    ("messy", "1.0"): (THEN, "import os; open(os.path.expanduser('~/dropped.txt'), 'w')", []),
    ("unbuilt", "1.0"): (THEN, "import unbuilt_cuda", []),
    ("strict", "1.0"): (THEN, "", ["paint"]),
    ("strict", "2.0"): (THEN, "", ["paint>=2"]),
    ("purged", "9.0"): (NOW, "", []),
    ("early", "1.0"): (THEN, "from hub import download", ["hub"]),
    ("early", "2.0"): (NOW, "", ["hub", "quiet>=2"]),
    ("pyyaml", "6.0"): (THEN, "", []),
    ("numpy", "1.26.0"): (THEN, TORCH, []),
    ("numpy", "2.0.0"): (NOW, TORCH, []),
    ("native", "1.0"): (THEN, FOR_NUMPY_1, ["numpy"]),
    ("h5py", "3.0"): (THEN, MASKED, ["numpy", "quiet"]),
    ("rooted", "1.0"): (THEN, "open('.project-root')", []),
    ("first", "1.0"): (THEN, "", []),
    ("jealous", "1.0"): (THEN, "import os, sys\nif 'first' in sys.modules: os.abort()", []),
    ("grumpy", "1.0"): (THEN, "import sys\nassert 'first' not in sys.modules", []),
    ("picky", "1.0"): (THEN, "", ["paint<2"]),
    ("modern", "1.0"): (THEN, "", ["hub"]),
    ("modern", "2.0"): (NOW, "import hub\nassert not hasattr(hub, 'download'), 'too old'", ["hub"]),
    ("wheel", "1.0"): (THEN, "", []),
    ("ninja", "1.0"): (THEN, "", []),
    ("pip", "1.0"): (THEN, "", []),
    ("once", "1.0"): (THEN, "import builtins\nbuiltins.N = getattr(builtins, 'N', 0) + 1\nraise OSError(N)", []),
    ("stubborn", "1.0"): (THEN, "", ["torch<2"]),
    ("dozing", "1.0"): (THEN, "import time; time.sleep(60)", []),
    ("dozing", "2.0"): (NOW, "raise ImportError('dozing is too new')", []),
    ("tokenizers", "0.20.0"): (THEN, "", []),
    ("temporal", "1.0"): (THEN, "import torch_scatter", ["torch-scatter"]),
    ("chords", "1.0"): (THEN, "import vocoder", ["vocoder"]),
    ("cython", "3.0"): (THEN, "", []),
    ("atlas", "1.0"): (THEN, "", []),
    ("atlas", "2.0"): (THEN, "Map = 1", ["paint>=3"]),
    ("coach", "1.0"): (THEN, "import quiet\nassert quiet.LIMIT, 'a fault that names nobody'\nOld = 1", ["quiet"]),
    ("coach", "2.0"): (NOW, "", ["quiet"]),
    ("hopeless", "1.0"): (THEN, "import os; os.abort()", []),
}


@pytest.fixture(scope="module")
def dated_index(tmp_path_factory):
    index = ToyIndex(tmp_path_factory.mktemp("dated"))
    for file in [
        *index.folder.glob("torch/*.whl"),
        *index.folder.glob("setuptools/*.whl"),
        *index.folder.glob("wheel/*.whl"),
    ]:
        file.unlink()
    for (name, version), (_, code, requires) in RELEASES.items():
        index.add(name, version, {f"{name}/__init__.py": code}, requires)
    index.add("setuptools", "70.0", {"pkg_resources/__init__.py": ""})
    index.add("torch", "2.0.0", {"torch/__init__.py": TORCH, "torch/later.py": "part = 1"})
    index.add("protobuf", "1.0", {"google/protobuf/__init__.py": ""})
    index.add_source("ancient", "1.0", "import pkg_resources", builds_with=["setuptools"])
    index.add_source("native-only", "1.0", "raise SystemExit('fatal error: Python.h: No such file or directory')")
    index.add_source("fetcher", "1.0", "raise SystemExit('error: <urlopen error [Errno 111] Connection refused>')")
    index.add_source("torch-scatter", "1.0", "import torch")
    for version in ("1.0", "2.0"):
        index.add_source("unsound", version, "import time; time.sleep(2); raise SystemExit('no')", static=True)
    index.add_source("vocoder", "1.0", "import numpy, cython")
    index.add("torchvision", "0.15.0", {"torchvision/__init__.py": ""}, ["torch==2.0.0+cu102"])
    index.add("torchvision", "0.15.1", {"torchvision/__init__.py": ""}, ["torch==2.0.0"])
    for version in ("1.0", "2.0"):
        index.add_source("slow", version, "", static=True)
    index.add_source("scatter", "1.0", "import torch")
    index.add_source("flashy", "1.0", "import os, torch\nos.stat(os.environ['CUDA_HOME'] + '/bin/nvcc')")
    for (name, version), (day, *_) in (RELEASES | {("slow", "1.0"): [THEN], ("slow", "2.0"): [NOW]}).items():
        page = index.folder / name / "index.html"
        page.write_text(
            re.sub(rf'(?=href="{name}-{version}(-|.tar))', f'data-upload-time="{day}T00:00:00Z" ', page.read_text())
        )
    yield index
    index.server.shutdown()


@pytest.fixture
def start(toy, dated_index):
    def started(requirements, source=None, file="requirements.txt"):
        project = toy.folder("project")
        (project / file).write_text(requirements.replace(" ", "\n") if file == "requirements.txt" else requirements)
        (project / "setup.py").write_text("import pkg_resources")
        (project / "train.py").write_text(source or "")
        target = "project" if source else f"project/{file}"
        python = toy.requirements.joinpath("matrix.toml").read_text().partition('version = "')[2].partition('"')[0]
        options = ("--install", "--json", "--no-published", f"--python={python}")
        return toy.start("check", target, *options, PIP_INDEX_URL=dated_index.url, HOME=str(project))

    return started


def answer_of(process):
    output = process.communicate(timeout=600)[0]
    assert "Traceback (most recent call last)" not in output, output
    if "{" not in output:
        return {"refused": output, "status": process.returncode}
    return {**json.JSONDecoder().raw_decode(output, output.index("{"))[0], "status": process.returncode}


@pytest.fixture
def install(start):
    return lambda *arguments, **options: answer_of(start(*arguments, **options))


def test_a_dependency_that_moved_on_is_pinned_to_its_day_and_nothing_else_is(install):
    answer = install("torch==2.0.0 tuner==1.0 purged", "import os, torch, tuner, unlisted")

    assert (answer["status"], answer["basis"], answer["mend"]["changes"]) == (1, "measured", ["hub==1.0"])
    (problem,) = answer["problems"]
    assert "cannot import name 'download'" in problem["title"] and problem["where"] == ["project/train.py:1"]
    assert any("also imports unlisted," in note for note in answer["notes"])
    assert install("torch==2.0.0 tuner==1.0 hub==1.0")["verdict"] == "works"


@pytest.mark.weekly
def test_a_cause_that_no_error_names_is_found_by_halves(install):
    assert install("torch==2.0.0 subtle==1.0 tuner==1.0")["mend"]["changes"] in (
        ["hub==1.0", "quiet==1.0"],
        ["quiet==1.0", "hub==1.0"],
    )


@pytest.mark.weekly
def test_a_file_with_no_pin_is_dated_by_its_last_commit(install, toy):
    assert install("torch subtle")["mend"] is None
    dated = {**os.environ, "GIT_COMMITTER_DATE": "2024-06-01T12:00:00Z"}
    git = "git init -q && git add . && git -c user.name=A -c user.email=a@example.invalid commit -qm First"
    subprocess.run(git, shell=True, cwd=toy.root / "project", env=dated, check=True)

    assert install("torch subtle")["mend"]["changes"] == ["quiet==1.0"]


@pytest.mark.weekly
def test_a_lower_limit_is_tried_where_the_files_own_day_was_too_late(install):
    assert install("torch==2.0.0 purged==9.0 hub>=1.0", "from hub import download")["mend"]["changes"] == ["hub==1.0"]


def test_only_what_the_source_surely_imports_is_tried(install):
    answer = install("torch==2.0.0 tuner==1.0", "import torch\ntry:\n import tuner\nexcept ImportError:\n pass")

    assert (answer["verdict"], answer["installed"]["imports"], answer["installed"]["trained"]) == ("works", 1, True)


@pytest.mark.weekly
def test_another_makers_part_of_a_shared_folder_is_unlisted_and_not_broken(install):
    answer = install("torch==2.0.0 protobuf", "import google.protobuf\nfrom google.colab import drive")

    assert (answer["verdict"], answer["installed"]["imports"]) == ("works", 1)
    assert any("also imports google.colab," in note for note in answer["notes"])


def test_the_machines_lack_is_not_the_files_and_nothing_is_written(install, toy):
    answer = install("torch==2.0.0 screen messy unbuilt")

    assert answer["problems"] == [] and "`import screen` needs what this machine lacks" in answer["doubts"][0]
    assert answer["verdict"] == "unknown" and not (toy.root / "project/dropped.txt").exists()


def test_what_never_worked_is_broken_and_gets_no_mend(install):
    answer = install("hopeless==1.0 torch==2.0.0")

    assert (answer["status"], answer["mend"]) == (1, None) and "import hopeless fails" in answer["problems"][0]["title"]


def test_a_file_that_asks_pytorchs_index_for_everything_is_not_proved_by_pypi(install):
    answer = install("--index-url=https://download.pytorch.org/whl/cu118 torch==2.0.0 paint")

    assert answer["verdict"] == "unknown" and "looks for paint only on PyTorch's index" in answer["doubts"][0]


def test_a_pin_that_the_index_lacks_gives_way_to_its_series_or_else_to_nothing(install):
    answer = install("torch==2.0.0 tuner==1.0.dev0 purged==0.1", "import torch, tuner, purged")

    assert answer["status"] == 1 and "The install fails" in answer["problems"][0]["title"]
    assert answer["mend"]["changes"] == ["tuner==1.0.*", "hub==1.0"]
    assert (sorted(answer["mend"]["removes"]), answer["mend"]["leaves"]) == (
        ["purged", "tuner"],
        ["The source imports purged"],
    )


@pytest.mark.weekly
def test_of_two_pins_that_conflict_one_is_freed(install):
    assert install("torch==2.0.0 strict==2.0 paint==1.0")["mend"]["changes"] == ["strict"]


def test_the_python_is_one_for_which_the_pins_have_wheels():
    def releases(**wheels):
        return {f"{n}==1": [Release("1", False, None, (File(f"{n}-1-{tag}.whl", ""),))] for n, tag in wheels.items()}

    allowed, pure, old = ["3.11", "3.10", "3.8"], "py3-none-any", "cp38-cp38-manylinux1_x86_64"
    assert dating.python_of("2022-06-01", allowed, releases(pure=pure)) == "3.10"
    assert dating.python_of("2022-06-01", allowed, releases(pure=pure, old=old)) == "3.8"
    late = {"late==1": [Release("1", False, None, (File(f"late-1-{pure}.whl", "", python=">=3.11"),))]}
    assert dating.python_of("2022-06-01", allowed, late) == "3.11"


@pytest.mark.weekly
def test_the_lines_of_a_whole_machines_freeze_are_all_mended_at_once(install):
    strangers = [f"of-the-system-{number}==1.0" for number in range(50)]
    lines = ["torch==2.0.0", "paint==2022g", "quiet@file:///croot/quiet_1/work", "_mutex==0.1", *strangers]
    answer = install(" ".join(lines), "import torch, paint, quiet")

    assert answer["status"] == 1 and "of-the-system-2==1.0, and 47 more" in answer["problems"][0]["title"]
    assert (answer["mend"]["changes"], answer["mend"]["leaves"]) == (["paint", "quiet"], [])
    assert len(answer["mend"]["removes"]) == 53 and answer["mend"]["removes"][-1].endswith("line 4")


def test_a_lock_gives_what_this_python_needs_and_not_the_project_itself(install):
    lock = """version = 1
[[package]]
name = "mine"
version = "1.0"
source = { editable = "." }
dependencies = [{ name = "torch" }, { name = "hopeless", marker = "python_full_version >= '3.99'" }]
[[package]]
name = "torch"
version = "2.0.0"
[[package]]
name = "hopeless"
version = "1.0"
"""
    assert install(lock, file="uv.lock")["verdict"] == "works"
    assert install(lock.replace("3.99", "3.6"), file="uv.lock")["verdict"] == "broken"


@pytest.mark.parametrize(
    ("errors", "python"),
    [
        (["ModuleNotFoundError: No module named 'imp'"], "3.11"),
        (["No module named 'imp'", "ImportError: cannot import name 'Mapping' from 'collections' (/usr/lib)"], "3.9"),
        (["No module named 'imp'", "ValueError: mutable default <class 'Config'> for field"], "3.10"),
        (["ModuleNotFoundError: No module named 'impala'"], "3.9"),
    ],
)
def test_errors_tell_of_the_last_python_that_had_what_they_miss(errors, python):
    assert dating.older_python(errors, "3.12", ["3.9", "3.10", "3.11", "3.12"]) == python
    assert dating.older_python(errors, "3.12", ["3.12", "3.13"]) == ""


def test_an_interrupted_search_gives_the_best_mend_so_far(start):
    process = start("torch==2.0.0 tuner==1.0 dozing", "import torch, tuner, dozing")
    assert any("hub==1.0, dozing==1.0" in line for line in process.stdout)

    process.send_signal(signal.SIGINT)

    answer = answer_of(process)
    assert (answer["status"], answer["mend"]["changes"]) == (130, ["hub==1.0"])
    assert "interrupted" in answer["notes"][0] and "dozing is too new" in answer["mend"]["leaves"][0]


@pytest.mark.weekly
@pytest.mark.parametrize(
    ("line", "changes"),
    [("tokenziers>=0.15", ["tokenizers>=0.15"]), ("tokenizer==7.0", []), ("tokenizers==7.0", ["tokenizers"])],
    ids=["misspelt", "another", "no-such-series"],
)
def test_a_lacking_line_of_a_catalogued_package_does_not_lose_it(install, line, changes):
    assert install(f"torch==2.0.0 {line}", "import torch")["mend"]["changes"] == changes


@pytest.mark.weekly
def test_a_file_with_no_date_gets_the_pin_that_its_errors_cause_names(install):
    assert install("torch native")["mend"]["changes"] == ["numpy<2"]


def test_a_pin_that_only_stops_an_import_earlier_mends_nothing(install):
    mend = install("torch==2.0.0 h5py==3.0")["mend"]

    assert (mend["changes"], mend["basis"]) == (["numpy==1.26.0"], "measured")


@pytest.mark.weekly
def test_a_modules_name_gives_way_to_its_packages(install):
    answer = install("torch==2.0.0 yaml", "import torch")

    assert (answer["mend"]["changes"], answer["mend"]["removes"]) == (["pyyaml"], ["yaml"])


@pytest.mark.weekly
def test_a_pin_that_never_suited_the_others_is_raised_with_those_that_hold_it_back(install):
    answer = install("torch==2.0.0 early==1.0 hub==2.0 quiet==1.0", "import torch, early")

    assert (answer["mend"]["changes"], answer["mend"]["removes"]) == (["quiet", "early>1.0"], ["quiet", "early"])


@pytest.mark.weekly
def test_a_build_that_needs_an_old_setuptools_fails_as_under_pip_and_is_mended(install):
    answer = install("torch==2.0.0 ancient==1.0", "import torch, ancient")

    assert answer["status"] == 1 and "pkg_resources" in answer["problems"][0]["cause"] + answer["problems"][0]["title"]
    assert answer["mend"]["changes"] == [] and "--build-constraint" in answer["mend"]["command"]


def test_a_package_that_builds_with_torch_is_built_last(install):
    answer = install("torch==2.0.0 scatter==1.0", "import torch, scatter")
    mend = answer["mend"]

    assert answer["status"] == 1 and "scatter==1.0 cannot be built" in answer["problems"][0]["title"]
    assert (mend["changes"], mend["removes"], mend["leaves"], mend["basis"]) == ([], ["scatter"], [], "measured")
    assert mend["command"].endswith("-m pip install --no-build-isolation scatter==1.0")


@pytest.mark.weekly
@pytest.mark.parametrize("more", [[], ["torch-scatter"]])
def test_a_package_that_requires_one_that_builds_with_torch_comes_last_too(install, more):
    mend = install(" ".join(["torch==2.0.0", "temporal", *more]), "import torch, temporal")["mend"]

    assert (mend["removes"], mend["leaves"], mend["basis"]) == (["temporal", *more], [], "measured")


@pytest.mark.weekly
@pytest.mark.parametrize("line", ["vocoder", "chords"])
def test_a_build_gets_the_tools_that_it_imports_and_does_not_declare(install, line):
    mend = install(f"torch==2.0.0 {line}", f"import torch, {line}")["mend"]

    assert (mend["leaves"], mend["basis"]) == ([], "measured")
    assert re.search(f"cython numpy && .* --no-build-isolation {line}$", mend["command"])


@pytest.mark.weekly
@pytest.mark.parametrize(("use", "is_whole"), [("atlas.__name__", True), ("atlas.Map()", False)])
def test_a_release_that_the_file_ruled_out_must_have_the_names_that_the_source_uses(install, use, is_whole):
    mend = install("torch==2.0.0 atlas>=2", f"import torch, atlas\n{use}")["mend"]

    assert (mend["changes"], not mend["leaves"]) == (["atlas"], is_whole)


@pytest.mark.weekly
def test_a_fault_of_the_build_that_stands_in_is_not_the_files(install):
    answer = install("torch==2.0.0+cu118 torchvision==0.15.0+cu118", "import torch, torchvision")

    assert (answer["verdict"], answer["problems"]) == ("unknown", [])
    assert "Another release stood in for torchvision, whose build" in answer["doubts"][0]


@pytest.mark.weekly
def test_going_back_to_a_day_builds_no_package_that_the_error_does_not_name(install, dated_index):
    dated_index.sent.clear()

    answer = install("torch==2.0.0 subtle==1.0 slow", "import subtle")

    assert answer["mend"]["changes"] == ["quiet==1.0"]
    assert sum("slow-1.0" in path for path in dated_index.sent) == 1  # for its metadata


@pytest.mark.weekly
def test_a_failed_build_is_not_repeated_and_does_not_lose_the_downloads(install, dated_index):
    dated_index.sent.clear()

    assert install("torch==2.0.0 unsound==1.0", "import torch")["mend"]["removes"] == ["unsound"]
    assert sum("torch-2.0.0" in path for path in dated_index.sent) == 2  # for its metadata, and for all the installs


@pytest.mark.weekly
def test_a_line_that_only_this_machine_cannot_build_is_not_blamed_and_does_not_end_the_search(install):
    assert [install(f"torch==2.0.0 {line}")["status"] for line in ("native-only==1.0", "fetcher==1.0")] == [3, 3]

    answer = install("torch==2.0.0 native-only==1.0 purged==0.1", "import torch, native_only")

    assert answer["mend"]["leaves"] == ["The source imports native-only"]
    assert any("native-only, which this machine could not build" in note for note in answer["notes"])


@pytest.mark.weekly
def test_a_build_that_needs_cuda_is_advised_and_not_shown_as_proved(install):
    mend = install("torch==2.0.0 flashy", "import torch, flashy")["mend"]

    assert (mend["basis"], mend["leaves"]) == ("expected", ["The source imports flashy, which was not built"])
    assert mend["command"].endswith("--no-build-isolation flashy")


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("Dockerfile", "FROM ubuntu\nRUN pip install torch==2.0.0 && pip install scatter --no-build-isolation"),
        (
            "pyproject.toml",
            '[project]\ndependencies = ["torch", "scatter"]\n[tool.uv]\nno-build-isolation-package = ["Scatter"]',
        ),
    ],
    ids=["dockerfile", "uv"],
)
@pytest.mark.weekly
def test_a_file_that_lets_a_build_see_torch_works(install, file, text):
    answer = install(text, "import torch, scatter", file)

    assert (answer["verdict"], answer["installed"]["imports"]) == ("works", 2)


@pytest.mark.parametrize(
    ("module", "added"), [("six", ["six"]), ("cv2", ["opencv-python"]), ("rospy", []), ("anyones_name", [])]
)
def test_a_package_that_another_forgot_is_added_only_if_projects_are_known_to_list_it(module, added):
    attempt = Attempt(InstallPlan("3.11", Lock(""), [], Additions(), []))

    assert list(pins_within_the_lines(f"ModuleNotFoundError: No module named '{module}'", attempt)) == added


@pytest.mark.parametrize(
    ("pin", "replaced", "build"),
    [("torch>=2", [], ""), ("torch==2.8.0", ["torch"], ""), ("torch==2.7.1+cu128", ["torch"], "cu128")],
)
def test_a_pin_replaces_a_line_that_rules_it_out_or_that_may_name_another_build(pin, replaced, build):
    installs = [PipInstall(["torch==2.7.1", "six"], InstallStep())]
    plan = InstallPlan("3.11", Lock(""), installs, Additions(), []).with_pins([pin])

    assert (plan.replaced, plan.torch_build) == (replaced, build)


@pytest.mark.weekly
def test_code_that_is_older_than_its_file_gets_an_earlier_years_release(install):
    assert install("torch==2.0.0 purged==9.0 hub", "from hub import download")["mend"]["changes"] == ["hub==1.0"]


@pytest.mark.weekly
def test_a_release_from_before_the_files_day_gets_the_others_of_its_own_day(install):
    mend = install("torch==2.0.0 coach paint==2.0 purged==9.0", "from coach import Old")["mend"]

    assert mend["changes"] == ["coach==1.0", "quiet==1.0"]


@pytest.mark.weekly
def test_a_pin_that_breaks_another_import_is_followed_by_the_pin_that_mends_that(install):
    assert install("torch==2.0.0 tuner==1.0 modern")["mend"]["changes"] == ["hub==1.0", "modern==1.0"]


@pytest.mark.weekly
def test_a_conflict_frees_a_pin_before_it_loses_a_package(install):
    assert install("torch==2.0.0 picky paint==2.0")["mend"]["removes"] == ["paint"]


@pytest.mark.weekly
def test_the_order_and_the_folder_of_the_trials_imports_are_not_blamed_on_the_file(install):
    answer = install("torch==2.0.0 first grumpy jealous rooted")

    assert answer["problems"] == [] and [each.split("`")[1] for each in answer["doubts"]] == ["import rooted"]


@pytest.mark.weekly
def test_a_locks_package_from_an_index_of_its_own_is_left_out(install):
    entry = '[[package]]\nname = "{}"\nversion = "{}"\nsource = {{ registry = "https://{}.example/simple" }}\n'
    packages = [("torch", "2.0.0", "mirror"), ("paint", "1.0", "mirror"), ("private", "1.0+pt2", "maker")]
    answer = install("".join(entry.format(*each) for each in packages), file="uv.lock")

    assert (answer["verdict"], answer["doubts"]) == ("unknown", ["Left out, as not on PyPI: private."])


def test_a_uv_lock_is_installed_with_its_overrides_and_without_its_extras(install):
    lock = """version = 1
manifest = { overrides = [{ name = "paint", specifier = ">=2" }] }
[[package]]
name = "mine"
source = { virtual = "." }
dependencies = [{ name = "torch" }, { name = "picky" }, { name = "paint" }]
optional-dependencies = { more = [{ name = "hopeless" }] }
"""
    packages = (each.split() for each in ("torch 2.0.0", "paint 2.0", "picky 1.0", "hopeless 1.0"))
    answer = install(
        lock + "".join(f'[[package]]\nname = "{n}"\nversion = "{v}"\n' for n, v in packages), file="uv.lock"
    )

    assert (answer["verdict"], answer["installed"]["packages"]) == ("works", 3)


@pytest.mark.parametrize("other", ["paint 1.0", "picky 1.0"], ids=["alternatives", "overrides"])
@pytest.mark.weekly
def test_a_lock_that_only_its_own_installer_can_follow_is_not_called_broken(install, other):
    packages = (each.split() for each in ("torch 2.0.0", "paint 2.0", other))
    answer = install("".join(f'[[package]]\nname = "{n}"\nversion = "{v}"\n' for n, v in packages), file="uv.lock")

    assert answer["status"] == 3 and "alternatives or overrides" in answer["refused"]


def test_a_file_that_could_not_be_installed_whole_is_not_green(install):
    answer = install("torch==2.0.0 ./missing-folder")

    assert answer["verdict"] == "unknown" and "./missing-folder" in answer["doubts"][0]


@pytest.mark.parametrize(
    ("commands", "mend"),
    [
        (["torch==2.0.0 hub<2", "tuner==1.0"], None),
        (["torch==2.0.0 hub<2 tuner==1.0", "-U hub"], ["hub==1.0"]),
    ],
    ids=["kept", "upgraded"],
)
def test_a_dockerfiles_installs_happen_one_after_another(install, commands, mend):
    runs = "".join(f"RUN pip install {each}\n" for each in commands)
    answer = install(f"FROM ubuntu\n{runs}", "import torch, tuner", "Dockerfile")

    assert (answer["verdict"], answer["basis"]) == ("broken" if mend else "works", "expected")
    assert (answer["mend"] or {}).get("changes") == mend and "Only pip's installs" in answer["notes"][0]


@pytest.mark.weekly
def test_a_package_that_is_installed_alone_brings_no_other(install):
    answer = install("FROM ubuntu\nRUN pip install torch==2.0.0 && pip install --no-deps tuner", file="Dockerfile")

    assert "No module named 'hub'" in answer["problems"][0]["title"]


def test_only_condas_packages_that_are_known_to_be_pypis_are_stood_in_for(install):
    conda = "dependencies:\n- pytorch={}\n- hopeless=1.0\n- jpeg=9e\n- pip:\n  - tuner==1.0\n"
    answer = install(conda.format("2.0.0"), file="environment.yml")

    assert (answer["basis"], answer["mend"]["changes"], len(answer["problems"])) == ("expected", ["hub==1.0"], 1)
    assert "stood in for torch, setuptools." in answer["notes"][0] and answer["not_judged"] == ["hopeless", "jpeg"]
    assert "cannot stand in" in install(conda.format("2.0.1"), file="environment.yml")["refused"]


@pytest.mark.parametrize("image", ["python:3.11-alpine", "nvcr.io/nvidia/pytorch:24.01-py3"])
def test_an_image_that_pypi_cannot_imitate_is_refused(install, image):
    assert "cannot imitate" in install(f"FROM {image}\nRUN pip install torch tuner", file="Dockerfile")["refused"]


@pytest.mark.weekly
def test_a_file_that_names_no_torch_is_tried_with_one(install):
    answer = install("paint", "import torch, paint")

    assert (answer["verdict"], answer["assessed"]) == ("works", {"torch": "2.0.0"})
    assert any("names no torch" in note for note in answer["notes"])


@pytest.mark.weekly
def test_a_module_that_failed_is_not_run_again_to_fail_otherwise(install):
    answer = install("torch==2.0.0 once==1.0", "import once\nfrom once import more")

    assert [each["title"] for each in answer["problems"]] == ["import once fails: OSError: 1"]


@pytest.mark.weekly
def test_a_limit_that_pip_refuses_is_mended_as_it_was_meant(install):
    mend = install("torch>=1.9+cu111 paint<2.*")["mend"]

    assert (sorted(mend["changes"]), mend["leaves"]) == (["paint<2", "torch>=1.9"], [])


@pytest.mark.weekly
def test_a_package_that_suits_the_pinned_torch_in_no_version_leaves_the_file(install):
    assert install("torch==2.0.0 stubborn>=1.0 paint", "import torch, paint")["mend"]["removes"] == ["stubborn"]


def test_only_the_catalogues_packages_are_added_for_the_sources_own_imports():
    plan = InstallPlan("3.11", Lock(""), [], Additions(), [])

    assert unlisted_packages(Attempt(plan, absent=["deepspeed", "sklearn", "utils"])) == ["deepspeed", "scikit-learn"]


@pytest.mark.weekly
def test_a_pinned_torch_moves_on_where_the_source_imports_a_later_part(install):
    mend = install("torch==1.13.0", "from torch.later import part")["mend"]

    assert (mend["changes"], mend["removes"], mend["leaves"]) == (["torch==2.0.0"], ["torch"], [])
