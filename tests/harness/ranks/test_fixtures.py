import pytest

from inner_pytest import InnerPytest

SOURCE = """
import logging, os, pathlib, warnings, pytest

pytestmark = pytest.mark.ranks(2, init=False)
SETTINGS = {}

def note(text):
    with open(pathlib.Path(os.environ["NOTES"], "notes"), "a") as file:
        file.write(text + "\\n")

@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    note("session up")
    os.environ["DATASET"] = "ready"
    yield tmp_path_factory.mktemp("dataset")
    note("session down")

@pytest.fixture(scope="module", autouse=True)
def effect():
    SETTINGS["module"] = True

@pytest.fixture(scope="module")
def unpicklable():
    return lambda: 7

@pytest.fixture
def file(tmp_path):
    note("file up")
    (tmp_path / "input").write_text("text")
    yield tmp_path / "input"
    note("file down")

@pytest.fixture(params=[1, 2])
def shard(request, world, monkeypatch):
    monkeypatch.setitem(SETTINGS, "function", request.param)
    yield world.rank * request.param
    note("shard down")

def test_scopes(world, dataset, unpicklable, file, tmp_path):
    assert (dataset.is_dir(), os.environ["DATASET"], unpicklable(), SETTINGS) == (True, "ready", 7, {"module": True})
    assert (file.read_text(), file.parent) == ("text", tmp_path)

@pytest.mark.parametrize("times", [lambda rank, factor: rank * factor], ids=["lambda"])
def test_parameters(world, shard, times, dataset):
    assert shard == times(world.rank, SETTINGS["function"])

def test_builtins(capsys, caplog):
    print("out")
    logging.warning("logged")
    assert (capsys.readouterr().out, caplog.messages) == ("out\\n", ["logged"])

@pytest.mark.filterwarnings("error")
def test_marks():
    with pytest.raises(UserWarning):
        warnings.warn("now an error")

class TestInClass:
    def setup_method(self):
        self.ready = True
    def test_method(self, world):
        assert self.ready
"""


@pytest.mark.parametrize("options", [[], ["--tm-launcher=spawn"], ["-n", "1"], ["-s"]], ids=" ".join)
def test_fixtures_parameters_and_marks_work_as_usual(tmp_path, options):
    run = InnerPytest(tmp_path, SOURCE).run(*options)

    assert (run.status, list(run.outcomes.values())) == (0, ["passed"] * 6), run.output
    notes = (tmp_path / "notes").read_text().splitlines()
    assert notes == ["session up", "file up", "file down", *["shard down"] * 4, "session down"]


ON_THE_CLASS = """
import os, pytest

@pytest.mark.ranks(2, init=False)
class TestCopied:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def data(cls, request, tmp_path_factory):
        request.cls.folder = tmp_path_factory.mktemp("data")
        (request.cls.folder / "rows").write_text("7")

    @pytest.fixture(autouse=True)
    def own(self, tmp_path):
        self.place = tmp_path

    @pytest.mark.parametrize("again", [0, 1])
    def test_it(self, tmp_path, again):
        assert ((self.folder / "rows").read_text(), self.place) == ("7", tmp_path)

@pytest.fixture(scope="class")
def unpicklable(request):
    request.cls.make = staticmethod(lambda: 7)
    return "a value"

@pytest.mark.usefixtures("unpicklable")
@pytest.mark.ranks(2, init=False)
class TestMadeAgain:
    def test_other(self):
        assert self.make() == 7
"""


@pytest.mark.parametrize("launcher", ["fork", "spawn"])
def test_what_a_fixture_sets_on_the_class_reaches_the_ranks(tmp_path, launcher):
    run = InnerPytest(tmp_path, ON_THE_CLASS).run(f"--tm-launcher={launcher}")

    assert list(run.outcomes.values()) == ["passed"] * 3, run.output


@pytest.mark.parametrize(
    ("mark", "message"),
    [
        ("ranks", "takes the number of ranks"),
        ("ranks(0)", "takes the number of ranks"),
        ("ranks(3, nodes=2)", "divides its 3 ranks evenly"),
        ("ranks(2, timeot=5)", "Did you mean timeout?"),
        ("ranks(2, timeout='5')", "a number of seconds"),
        ("ranks(2, launcher='mpirun')", "Did you mean mpi?"),
        ("slow", "needs @pytest.mark.ranks(n)"),
    ],
)
def test_a_wrong_mark_is_explained(pytester, mark, message):
    pytester.makepyfile(f"import pytest\n@pytest.mark.{mark}\ndef test_it(world): pass")

    result = pytester.runpytest()

    result.assert_outcomes(errors=1)
    assert message in result.stdout.str()


COLLECTS_GARBAGE = """
import gc, pytest

def test_here():
    assert gc.isenabled() and gc.get_threshold()[0]

def test_as_without_the_plugin():
    assert not gc.get_freeze_count()

@pytest.mark.ranks(1, init=False)
def test_forked():
    test_here()

@pytest.mark.ranks(1, init=False, launcher="spawn")
def test_spawned():
    test_here()
"""


def test_garbage_is_collected_again_after_the_imports(tmp_path):
    inner = InnerPytest(tmp_path, COLLECTS_GARBAGE)

    assert list(inner.run("-k", "not without").outcomes.values()) == ["passed"] * 3
    assert list(inner.run("-k", "without").outcomes.values()) == ["passed"]
