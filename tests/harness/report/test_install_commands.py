"""The commands that the site shows are run as they stand, against a real index."""

import html
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest


def commands_in(script, kind):
    fragment = json.loads(script.read_text().partition(", ")[2].removesuffix(");\n"))
    text = fragment if isinstance(fragment, str) else fragment["lightning 1.0.0"]
    return html.unescape(re.search(rf'class="command {kind}">(.*?)</pre>', text, re.DOTALL)[1])


@pytest.mark.parametrize("where", ["square", "answer"])
def test_they_install_what_was_measured(toy, where):
    assert toy("run", "cpu-2", "torch=1.0.0", "lightning=1.0.0").returncode == 0
    assert toy("report", "runs", "--out", "site").returncode == 0
    (measured,) = toy.results()
    if where == "square":
        script = commands_in(toy.root / "site/cells/torch-1.0.0_lightning-1.0.0.js", "install")
    else:
        script = f"python -m venv cell\n. cell/bin/activate\n{commands_in(toy.root / 'site/answers.js', 'pip')}"
    path = os.pathsep.join([str(Path(sys.executable).parent), toy.env["PATH"]])

    subprocess.run(["bash", "-ec", script], cwd=toy.root, env={**toy.env, "PATH": path}, check=True)

    listed = subprocess.check_output([toy.root / "cell/bin/pip", "list", "--format=json"], env=toy.env)
    installed = {each["name"]: each["version"] for each in json.loads(listed)}
    assert (installed["torch"], installed["lightning"]) == ("1.0.0", "1.0.0")
    assert installed["numpy"] == measured["packages"]["numpy"]
