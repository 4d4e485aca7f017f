import itertools

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchmatrix.catalogue.hazards import load_hazards
from torchmatrix.catalogue.names import NameIndex, load_names
from torchmatrix.catalogue.probes import load_probes, mispredicted
from torchmatrix.catalogue.register import BuildError, load_register
from torchmatrix.catalogue.releases import Catalogue, Metadata, load_catalogue
from torchmatrix.catalogue.resolving import Order, resolve
from torchmatrix.catalogue.settings import CatalogueSettings, NamedFiles, load_settings
from torchmatrix.environments.cache import Cache
from torchmatrix.environments.cataloguing import refresh_releases
from torchmatrix.environments.naming import refresh_names
from torchmatrix.environments.registering import refresh_register
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.matrix.known_issues import load_known_issues
from torchmatrix.matrix.ranges import admits
from toy_index import ToyIndex
from toy_project import PYTHON

MATRIX = load_matrix()
NAMES, VERSIONS = "abc", ("1", "2", "3")
RANGES = st.sampled_from(["", "<2", "<3", ">1", ">2", "==2", "!=2"])


def catalogue_of(packages):
    return Catalogue("", {name: msgspec.Raw(msgspec.json.encode(own)) for name, own in packages.items()})


def release(version, *requires, python="", wheels="*", marks=""):
    return Metadata(version, "", python, wheels, requires, marks)


def mispredicted_without(left_out):
    matrix = load_matrix()
    hazards = [hazard for hazard in load_hazards(load_known_issues(matrix)) if hazard.id != left_out]
    return list(mispredicted(matrix, load_probes(), hazards, load_catalogue().names))


def test_the_hazards_predict_every_probe():
    assert mispredicted_without("") == []


def test_without_a_hazard_the_probes_are_not_predicted():
    assert any("get_num_classes" in line for line in mispredicted_without("lightning-get-num-classes"))


def test_each_release_of_the_matrix_is_catalogued_and_probed_and_no_compromised_one_is():
    matrix, catalogue, probes = load_matrix(), load_catalogue(), load_probes()

    assert all(catalogue.release("torch", version) for version in matrix.torch)
    for name, library in matrix.distributions.items():
        known = {each.version for each in catalogue.releases(name)}
        assert not {*library.compromised} & {*known, *(each.version for each in probes.of(name))}
        assert {*matrix.libraries[library.name].versions} <= known or name != library.name
        assert probes.of(name)


@given(
    st.fixed_dictionaries(
        {(name, v): st.dictionaries(st.sampled_from(NAMES), RANGES) for name in NAMES for v in VERSIONS}
    ),
    st.dictionaries(st.sampled_from(NAMES), RANGES, min_size=1),
)
def test_the_resolver_finds_a_solution_just_where_trying_everything_does(needs, wanted):
    def meets(picks):
        demands = [wanted, *(needs[pick] for pick in picks.items())]
        return all(name in picks and admits(own, picks[name]) for each in demands for name, own in each.items())

    needs = {pick: {name: own for name, own in each.items() if name != pick[0]} for pick, each in needs.items()}
    packages = {n: [release(v, *map("".join, needs[n, v].items())) for v in VERSIONS] for n in NAMES}
    every = ({n: v for n, v in zip(NAMES, each) if v} for each in itertools.product(["", *VERSIONS], repeat=3))

    found = resolve(catalogue_of(packages), Order(wanted), "3.11")

    assert meets(found.versions) if not found.conflict else not any(map(meets, every))


@pytest.mark.parametrize(
    ("newest", "wanted", "picked"),
    [
        (release("2", marks="yanked"), "", "1"),
        (release("2", marks="yanked"), "==2", "2"),
        (release("2", marks="refused"), "", "1"),
        (release("2rc1"), "", "1"),
        (release("2rc1"), ">=2rc1", "2rc1"),
        (release("2", python=">=3.12"), "", "1"),
        (release("2", wheels="9 10"), "", "1"),
        (release("2", "gone; python_version < '3.9'"), "", "2"),
    ],
)
def test_releases_are_passed_over_as_pip_does(newest, wanted, picked):
    assert resolve(catalogue_of({"a": [release("1"), newest]}), Order({"a": wanted}), "3.11").versions == {"a": picked}


def test_a_refresh_reads_requirements_and_names_from_a_real_index(toy, monkeypatch):
    for name, value in toy.env.items():
        monkeypatch.setenv(name, value)
    settings = CatalogueSettings(others=("numpy",), names={"lightning": NamedFiles("1.2", ("lightning/*.py",))})

    refresh_releases(load_matrix(), settings, Catalogue("", {}), print)
    refresh_names(load_matrix(), settings, load_names(load_settings()), print)

    assert load_catalogue().release("lightning", "1.4.0").requires == ("torch", "numpy<1")
    history = load_names(settings).history("lightning.double")
    assert (history.removed_in("1.3.0"), history.added_after("1.3.0")) == ("1.3", "1.4")
    assert load_names(settings).never_seen("lightning.triple").lacks("1.4.0")
    assert not load_names(settings).never_seen("lightning.double")


def test_a_refresh_finds_the_names_that_only_the_models_files_list(tmp_path, monkeypatch):
    index = ToyIndex(tmp_path)
    top = "from .utils.dummy_objects import *\nfrom .models import *\n"
    top += "sys.modules[__name__] = _LazyModule(define_import_structure('models'))"
    for version, names in (("1.0", "'Kept',\n'Gone', 'GoneTokenizer'"), ("2.0", "'Kept'")):
        files = {"transformers/__init__.py": top, "transformers/models/a/modeling.py": f"__all__ = [{names}]"}
        index.add("transformers", version, files)
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
    monkeypatch.setenv("TORCHMATRIX_REQUIREMENTS", str(tmp_path))
    (tmp_path / "catalogue").mkdir()
    settings = CatalogueSettings(names={"transformers": NamedFiles("1", ("transformers/__init__.py",))})

    refresh_names(MATRIX, settings, NameIndex({}, settings), print)

    index.server.shutdown()
    names = load_names(settings)
    assert [names.history(f"transformers.{name}").marks for name in ("Gone", "GoneTokenizer")] == ["+-", "+?"]
    assert [bool(names.never_seen(f"transformers.{name}")) for name in ("Kept", "Other")] == [False, True]


def test_the_register_builds_only_what_it_is_told_to(tmp_path, monkeypatch):
    index = ToyIndex(tmp_path)
    for name, version in (("scatter", "1.0"), ("scatter", "2.0"), ("stranger", "1.0")):
        index.add_source(name, version, "import torch")
    index.add_source("sound", "1.0", "")
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
    monkeypatch.setenv("TORCHMATRIX_REQUIREMENTS", str(tmp_path))
    (tmp_path / "catalogue").mkdir()

    refresh_register(["stranger", "absent", "numpy"], ["scatter", "sound"], Cache(tmp_path / "cache"))

    index.server.shutdown()
    register = load_register()
    assert {
        name: [(each.versions, each.build_error) for each in register.releases(name)] for name in register.packages
    } == {
        "absent": [],
        "numpy": [("1.26 2", None)],
        "scatter": [("1 2", BuildError.NEEDS_TORCH)],
        "sound": [("1", None)],
        "stranger": [("1", None)],
    }


def test_a_boundary_is_recorded_only_where_a_real_import_confirms_it(toy):
    index = ToyIndex(toy.folder("index"))
    index.add("setuptools", "70.0", {})
    index.add("hub", "1.0", {"hub/__init__.py": "def fetch(): pass\ndef keep(): pass"})
    index.add("hub", "2.0", {"hub/__init__.py": "def fetch(): pass\nglobals()['ke' + 'ep'] = 1"})
    index.add("hub", "3.0", {"hub/__init__.py": "globals()['ke' + 'ep'] = 1"})
    for version, code in {
        "1.0": "from hub import fetch, keep",
        "1.1": "from hub import fetch",
        "1.2": "import hub",
    }.items():
        index.add("tuner", version, {"tuner/__init__.py": "from .core import *", "tuner/core.py": code}, ["hub"])
    for page in index.folder.glob("*/index.html"):
        page.write_text(page.read_text().replace("<a ", '<a data-upload-time="2024-01-01T00:00:00Z" '))
    (folder := toy.requirements / "catalogue").mkdir()
    (folder / "hazards.toml").write_text("")
    (folder / "probes.json").write_text('{"format": 1, "packages": {}}')
    (folder / "boundaries.json").write_text('{"format": 1, "packages": {}}')
    (folder / "settings.toml").write_text(
        'companions = ["tuner"]\nothers = ["hub"]\nimports.hub = { since = "1" }\n'
        'imports.tuner = { since = "1", modules = ["tuner"] }\n'
        f'probe-torches = [{{ torch = "2.0.0", python = "{PYTHON}" }}]'
    )
    (toy.root / "stack.txt").write_text("torch==2.0.0\ntuner==1.1")

    done = [
        toy(*words, PIP_INDEX_URL=index.url) for words in (["update", "--catalogue"], ["probe"], ["check", "stack.txt"])
    ]
    index.server.shutdown()

    assert [each.returncode for each in done] == [0, 0, 1], [each.stdout for each in done]
    assert "tuner 1.0 with hub 2.0: unconfirmed: it imports" in done[1].stdout
    assert "tuner 1.0 to 1.1 cannot be imported with hub from 3.0" in done[2].stdout
