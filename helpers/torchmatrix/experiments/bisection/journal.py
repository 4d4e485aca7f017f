"""The trials of an unfinished bisection, kept so that the same command goes on where it stopped."""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path

from torchmatrix.experiments.bisection.search import Goodness, Trial
from torchmatrix.results.files import write_atomically


class Journal:
    def __init__(self, path: Path, fresh: bool) -> None:
        self._path = path
        self.trials: dict[str, list[Trial]] = {} if fresh else self._read()

    def add(self, release: str, trial: Trial) -> None:
        self.trials.setdefault(release, []).append(trial)
        data = {release: list(map(dataclasses.asdict, trials)) for release, trials in self.trials.items()}
        write_atomically(self._path, json.dumps(data))

    def close(self) -> None:
        """A finished bisection is never reused: what the script imports or reads may have changed since."""
        self._path.unlink(missing_ok=True)

    def _read(self) -> dict[str, list[Trial]]:
        try:
            return {
                release: [Trial(**{**trial, "mark": Goodness(trial["mark"])}) for trial in trials]
                for release, trials in json.loads(self._path.read_text()).items()
            }
        except (OSError, ValueError, LookupError, TypeError, AttributeError):  # trying again loses only time
            return {}
