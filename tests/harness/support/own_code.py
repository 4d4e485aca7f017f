"""Runs the commands for a user's own code, in a folder of theirs."""

import json
import os
import subprocess
import sys

import psutil


def torchmatrix(folder, *arguments, stdin="", on=(), **env):
    environ = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    command = [*on, sys.executable, "-m", "torchmatrix", *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, env={**environ, **env}, input=stdin, capture_output=True, text=True)
    assert "Traceback (most recent call last)" not in done.stderr, done.stderr
    return done


def answer_of(done):
    assert done.stdout.startswith("{"), done.stderr
    return json.loads(done.stdout)


def contents_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def processes_with(word):
    return [each.info["cmdline"] for each in psutil.process_iter(["cmdline"]) if word in (each.info["cmdline"] or ())]
