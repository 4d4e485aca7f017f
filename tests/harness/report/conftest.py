import pytest
from click.testing import CliRunner

from chromium import headless_chromium
from torchmatrix.base import paths
from torchmatrix.judge.judge import Judge
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.matrix.locks import Lock, LockFolder
from torchmatrix.readers.result_files import read_results
from torchmatrix.report.grids import build_report
from torchmatrix.report.site import write_site

MATRIX = """
torch = ["2.1.2", "2.9.1", "2.10.0"]
libraries.lightning.versions = ["2.1.4", "2.6.6"]
libraries.fairscale.versions = ["0.4.13"]
python = [{ version = "3.10", why = "" }]
pins = [{ when = { torch = "<2.3" }, add = ["numpy<2"], why = "Built against NumPy 1." }]
patches = [{ distribution = "lightning", torch = "2.1.2", versions = ["2.1.0", "2.1.1", "2.1.2", "2.1.4"], why = "" }]
builds = [{ when = { fairscale = "<0.3" }, why = "" }]
"""
ISSUES = """
[[issue]]
id = "old-stop"
title = "An old release stops"
harm = "stops"
strikes = "if you prefetch"
features = ["data"]
when = { lightning = "<2.2" }
scenarios = ["lightning/test_x.py::test_stops"]
error = 'cannot schedule \\w+ futures'
cause = "Its pool is shut."
workaround = "Make another."

[[issue]]
id = "lost-step"
title = "A step is <b>lost</b>"
when = { lightning = "" }
scenarios = ["*"]
error = "lost"
cause = "It counts from one."
workaround = "Count again."
link = "javascript:window.ran=1"

[[issue]]
id = "usual"
title = "Plain training drops a sample"
by-default = true
when = { lightning = "==9" }
scenarios = ["lightning/test_x.py::test_usual"]
error = "dropped"
cause = "It rounds down."
workaround = "Pad the data."
"""


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """A small matrix, in which Lightning 2.1.4 declares torch below 2.10."""
    root = tmp_path_factory.mktemp("project")
    (root / "matrix.toml").write_text(MATRIX)
    (root / "known_issues.toml").write_text(ISSUES)
    for cell in load_matrix(root).cells:
        declared = {name: "<2.10,>=1.12" if version == "2.1.4" else "" for name, version in cell.libraries}
        LockFolder(root / "locks").write(cell.name, Lock("", declared=declared))
    return root


@pytest.fixture(scope="session")
def report_of(project):
    matrix = load_matrix(project)
    return lambda *results: build_report(results, Judge(matrix, project))


@pytest.fixture(scope="session")
def published_site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    write_site(build_report(read_results([paths.PUBLISHED_RESULTS]), Judge(load_matrix())), folder)
    return folder


@pytest.fixture
def invoke(project, tmp_path, monkeypatch):
    """Calls a command in tmp_path, and returns what it printed."""
    monkeypatch.setenv("TORCHMATRIX_REQUIREMENTS", str(project))
    monkeypatch.setenv("TORCHMATRIX_SCENARIOS", str(project))
    monkeypatch.chdir(tmp_path)

    def call(command, *arguments):
        done = CliRunner().invoke(command, arguments, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.output

    return call


@pytest.fixture(scope="module")
def browser():
    with headless_chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser, site):
    """Opens a page of the module's `site`, offline.

    Afterwards, no page may have logged an error or asked for anything outside the site.
    """
    contexts, trouble = [], []

    def open_page(address="index.html", **options):
        contexts.append(browser.new_context(offline=True, **options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("console", lambda message: trouble.append(message.text))
        page.on("request", lambda request: request.url.startswith(site.as_uri()) or trouble.append(request.url))
        page.goto(f"{site.as_uri()}/{address}")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert trouble == []
