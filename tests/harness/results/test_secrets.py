"""No password, key or home folder reaches anything that is stored or published."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from invented import result, scenario
from own_code import contents_of
from torchmatrix.base import paths
from torchmatrix.results.files import write_result
from torchmatrix.results.scrub import scrub, scrub_stored, without_secrets

URLS = ["postgresql+psycopg2://ann:Pa55word@db/runs", "s3://KEY0:Pa55/wo+rd@bucket/x", "redis://:Pa55@word@cache:1/0"]
OTHERS = [
    "train.py --hub_token Pa55word --lr 1",
    "['train.py', '--db-password', 'Pa55 word']",
    "logger.wandb.api_key=Pa55word",
    "{'client_secret': 'Pa55word'}",
    "AWS_SECRET_ACCESS_KEY=Pa55/word python train.py",
    "https://github.com/a/b.git?token=Pa55word",
    "GET /a?sv=1&sig=Pa55word&b=2",
    "Authorization: Basic Pa55wordPa55word",
    "Invalid token hf_Pa55wordPa55wordPa55word.",
    "git+https://ghp_Pa55wordPa55wordPa55word@github.com/a/b",
    "assert 'postgresql+p...n:Pa55word@db' == 1",
]
SETTINGS = [
    "--pad_token [PAD] --eos-token END --tokenizer bert max_tokens=5 token=None --use_auth_token --lr 1",
    "git+https://github.com/a/b@main git@github.com:a/b pkg @ file:///a.whl",
    "Unexpected token: def; signature=(a, b); task-specific-something-long-enough",
]


@pytest.mark.parametrize("text", [*URLS, *OTHERS])
def test_a_secret_is_removed(text):
    assert "Pa55" not in without_secrets(text) + scrub(text) and "word" not in scrub(text).replace("password", "")


@pytest.mark.parametrize("text", SETTINGS)
def test_a_setting_stays(text):
    assert without_secrets(text) == text


@given(
    st.from_regex(r"[a-z][a-z0-9+.-]{0,25}", fullmatch=True),
    st.text("abXY019/+=@:%!#?)'_-", min_size=1, max_size=40),
    st.sampled_from(["{}", "cannot reach '{}'.", "test_it[1-{}-2]"]),
)
def test_any_password_in_any_url(scheme, password, sentence):
    text = sentence.format(f"{scheme}://ann:ZZ{password}ZZ@host/db")

    assert "ZZ" not in without_secrets(text) + scrub(text)
    assert scrub(scrub(text)) == scrub(text)


def test_a_projects_tests_leak_nothing_and_stay_apart(toy):
    project, cases = toy.folder("project"), [*URLS, "/home/ann/data/a.csv", "/home/bob/data/a.csv"]
    tests = f"import os, pytest\n@pytest.mark.parametrize('url', {cases})\n"
    tests += "def test_it(url): raise OSError(url, os.environ['DB_PASSWORD'])"
    (project / "test_it.py").write_text(tests)

    done = toy("test", "torch=2.0.0", "--project", project, DB_PASSWORD="Pa55-of-a-variable")
    toy("report", "runs", "--out", "site")

    assert len({each["id"] for each in toy.results()[0]["scenarios"]}) == len(cases)
    published = b"".join(text for name in ("runs", "site") for text in contents_of(toy.root / name).values()).decode()
    assert "Pa55" not in published + done.stdout + str(contents_of(toy.data / "logs")) and "/ann" not in published


def test_a_result_that_was_stored_with_a_secret_is_published_without(ask):
    failed = scenario(f"test_a[{URLS[0]}-/home/ann/x]", "failed", reason=URLS[1])
    file = write_result(result(failed), ask.root / "runs")
    file.write_text(json.dumps({**json.loads(file.read_text()), "later": 1}))

    ask.run("report", "runs", "--out", "out/site")
    ask.run("merge", "runs", "--into", "out/results")

    assert [name for name, text in contents_of(ask.root / "out").items() if b"Pa55" in text or b"/ann" in text] == []
    assert json.loads((ask.root / "out/results" / file.name).read_text())["later"] == 1 and "Pa55" in file.read_text()


def test_the_published_results_are_clean():
    files = paths.PUBLISHED_RESULTS.rglob("*.json")

    assert [file.name for file in files if scrub_stored(json.loads(file.read_text()))] == []
