"""--old-ref and --new-ref: a commit's files, for a run's private view of the checkout. git only reads the real one."""

from __future__ import annotations

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.base.errors import BadInput
from torchmatrix.base.wording import first_line
from torchmatrix.session.isolation.terms import Changes

_SUBMODULE = "160000"


@dataclass(frozen=True)
class Revision:
    ref: str
    commit: str
    changes: Changes  # from the working tree. Files that git does not track, such as data, stay
    _index: Path

    def __str__(self) -> str:
        return self.commit[:7] if self.commit.startswith(self.ref) else f"{self.ref} ({self.commit[:7]})"

    def version_of(self, path: Path) -> Path:
        """Where a requirements file or a project is as of this commit. Any other path stays as it is."""
        root, real = Path(self.changes.root), path.expanduser().resolve()
        if not real.is_relative_to(root):
            return path
        whole = self._index.with_name("whole")
        if not whole.exists():
            _git(root, "checkout-index", "--all", f"--prefix={whole}/", index=self._index)
        return then if (then := whole / real.relative_to(root)).exists() else path

    def modules(self) -> set[str]:
        """The top-level names under which its changed Python files would be imported."""
        parts = (Path(name).with_suffix("").parts for name in self.changes.names if name.endswith(".py"))
        return {each[1] if each[0] in ("src", "lib") and each[1:] else each[0] for each in parts}


def read_revision(ref: str, option: str, folder: Path) -> Revision:
    """`folder` is a new one of ours, which takes the files."""
    try:
        root = Path(_git(Path.cwd(), "rev-parse", "--show-toplevel").rstrip("\n")).resolve()
    except BadInput as error:
        raise BadInput(f"{option} needs a git checkout: {error}") from None
    try:
        commit = _git(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}").strip()
    except BadInput:
        raise BadInput(f"{option}: this checkout has no commit {ref!r}. Correct it, or fetch it first.") from None
    fields = _git(root, "diff-index", "--raw", "--no-renames", "--ignore-submodules=dirty", "-z", commit).split("\0")
    modes = {name: head.lstrip(":").split()[:2] for head, name in zip(fields[::2], fields[1::2])}
    if submodule := next((name for name, both in modes.items() if _SUBMODULE in both), None):
        raise BadInput(f"The submodule {submodule} differs in {ref}. Check each commit out, and use --save in one.")
    (files := folder / "files").mkdir(parents=True)
    _git(root, "read-tree", commit, index=folder / "index")
    wanted = "".join(f"{name}\0" for name, (then, _) in modes.items() if int(then))
    _git(root, "checkout-index", "-z", "--stdin", f"--prefix={files}/", index=folder / "index", given=wanted)
    return Revision(ref, commit, Changes(str(root), str(files), tuple(modes)), folder / "index")


def _git(folder: Path, *arguments: str, index: Path | None = None, given: str = "") -> str:
    environ = {**os.environ, "GIT_OPTIONAL_LOCKS": "0", **({"GIT_INDEX_FILE": str(index)} if index else {})}
    command = ["git", "-c", "core.splitIndex=false", "-c", "core.hooksPath=/dev/null", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, env=environ, input=os.fsencode(given), capture_output=True)
    except FileNotFoundError:
        raise BadInput("git is not installed. Install it, or use --save in each checkout.") from None
    if done.returncode:
        raise BadInput(f"git said: {first_line(done.stderr.decode(errors='replace'))}")
    return os.fsdecode(done.stdout)
