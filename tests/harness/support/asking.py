"""The offline commands, in this process, on the shipped catalogue and results."""

import json
from types import SimpleNamespace

import pytest

from torchmatrix import cli


class Asker:
    def __init__(self, root, capsys, monkeypatch):
        self.root, self._capsys, self._monkeypatch = root, capsys, monkeypatch
        monkeypatch.chdir(root)
        monkeypatch.setattr("signal.signal", lambda *_: None)

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)
        return name

    def run(self, *arguments):
        self._monkeypatch.setattr("sys.argv", ["torchmatrix", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        out, err = self._capsys.readouterr()
        return SimpleNamespace(status=ending.value.code, out=out, text=" ".join((out + err).split()))

    def json(self, *arguments):
        done = self.run(*arguments, "--json")
        assert done.status != 2, done.text
        return SimpleNamespace(**json.loads(done.out), status=done.status)

    def check(self, requirements, *options):
        return self.json("check", self.write("stack.txt", "\n".join(requirements.split())), *options)
