"""The manual and the help say what the commands do."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from torchmatrix.cli.group import _torchmatrix as main

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
COMMANDS = {name: main.get_command(None, name) for name in main.list_commands(click.Context(main))}


def blocks(language):
    return [block for page in PAGES for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


def help_of(*words):
    done = CliRunner().invoke(main, [*words, "-h"])
    assert done.exit_code == 0, done.output
    return done.output


EXAMPLES = [each.split("\n", 1) for block in blocks("console") for each in re.split(r"(?m)^\$ ", block)[1:]]
LINES = [line for block in blocks("sh") for line in re.findall(r"(?m)(?:^|\| |&& )torchmatrix (.*)", block)]


@pytest.mark.parametrize(("line", "shown"), EXAMPLES, ids=[line for line, _ in EXAMPLES])
def test_a_console_example_prints_what_it_shows(line, shown, tmp_path):
    (tmp_path / "docs").symlink_to(ROOT / "docs")  # away from a developer's own runs/

    done = subprocess.run([sys.executable, "-m", *shlex.split(line)], cwd=tmp_path, capture_output=True, text=True)

    pattern = r"(?:.*\n)*".join(map(re.escape, shown.split("...\n")))
    assert re.fullmatch(pattern, done.stdout), done.stdout + done.stderr


def test_every_command_line_in_the_manual_has_only_options_that_exist():
    assert len(EXAMPLES) >= 5 and len(LINES) >= 30
    for line in LINES:
        name, *words = shlex.split(line.split(" -- ")[0], comments=True)
        known = {option for parameter in COMMANDS[name].params for option in parameter.opts}
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= known, line


def test_every_option_that_a_page_names_exists():
    ours = "".join(file.read_text() for file in (ROOT / "helpers/torchmatrix").rglob("*.py"))
    named = {option for page in PAGES[2:] for option in re.findall(r"`(--[a-z-]+)[` ]", page.read_text())}

    assert len(named) > 40 and {option for option in named if not re.search(rf'"{option}[" ]', ours)} <= {"--pdb"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]+))?\)", page.read_text()):
        target = (page.parent / path if path else page).read_text()
        headings = (re.sub(r"[^\w -]", "", each.lower()) for each in re.findall(r"(?m)^#+ (.*)", target))
        assert not anchor or anchor in (each.replace(" ", "-") for each in headings), f"{path}#{anchor}"


def test_each_page_that_the_code_names_exists():
    files = (file for top in ("helpers", "tests/scenarios", "requirements") for file in (ROOT / top).rglob("*"))
    texts = (file.read_text() for file in files if file.suffix in (".py", ".toml"))
    named = {page for text in texts for page in re.findall(r"(?<![\w/])docs/[\w/-]+\.md", text)}

    assert named and [page for page in named if not (ROOT / page).exists()] == []


def test_the_help_groups_every_command_with_the_maintainers_last():
    _, *groups = re.split(r"\n\n(?=\S)", help_of().partition("Options:")[2])

    assert sorted(name for group in groups for name in re.findall(r"(?m)^  (\w+) ", group)) == sorted(COMMANDS)
    assert "  check " in groups[0] and groups[-1].startswith("For maintainers")


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_is_in_its_commands_help(name):
    options = [each for each in COMMANDS[name].params if isinstance(each, click.Option)]

    text = help_of(name)

    assert all(each.help and each.opts[0] in text for each in options), text
