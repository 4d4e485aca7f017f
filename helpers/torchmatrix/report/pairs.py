"""The data from which the site sets two cells side by side. There are too many pairs to write a page for each."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from torchmatrix.base.wording import first_line, label
from torchmatrix.judge.verdicts import Basis, Flaw
from torchmatrix.matrix.known_issues import Harm
from torchmatrix.report import trends
from torchmatrix.report.grids import Report
from torchmatrix.report.squares import Square, SquareRun, square_name, version_order
from torchmatrix.report.titles import title_of
from torchmatrix.results.drift import DRIFT_LIMIT, fingerprints_of, kind_of_machine
from torchmatrix.results.measurements import overhead_interval
from torchmatrix.results.record import Hardware


class Sides:
    """Each flaw has a number, which all the sides share."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._numbers: dict[tuple[str, Basis], int] = {}
        self._flaws: list[dict[str, Any]] = []
        versions: dict[str, set[str]] = {}
        for name, version in (pin for square in report.squares for pin in square.stack.items()):
            versions.setdefault(report.library_of(name), set()).add(version)
        self._ranks = {
            (name, version): rank / len(own)
            for name, own in versions.items()
            for rank, version in enumerate(sorted(own, key=version_order))
        }

    def of(self, square: Square) -> dict[str, Any]:
        """By hardware."""
        return {mark.hardware.value: self._side(square, square.leading(mark.hardware)) for mark in square.overall}

    def shared(self) -> dict[str, Any]:
        """Ask for it after the last side. Beside the flaws, it has all that was measured across cells."""
        runs = ((each, each.leading(mark.hardware)) for each in self._report.measured for mark in each.overall)
        checkpoints = [
            {
                "old": self._place(dict(writer), grid.hardware),
                "new": self._place(dict(reader), grid.hardware),
                "outcome": ". ".join(filter(None, [trends.RESUMED[loading.verdict], first_line(loading.reason)])),
            }
            for grid in trends.portability(self._report)
            for (writer, reader), loading in grid.loadings.items()
            if writer != reader
        ]
        measuring = list(filter(None, (self._measurements(*each) for each in runs)))
        return {"flaws": self._flaws, "checkpoints": checkpoints, "cells": measuring, "rounding": DRIFT_LIMIT}

    def _side(self, square: Square, run: SquareRun) -> dict[str, Any]:
        answers = {feature: run.answer(feature) for feature in ("", *self._report.features)}
        return {
            **self._place(square.stack, run.hardware),
            "mark": run.mark().in_words,
            "unusable": run.cell.unusable,
            "answers": {
                feature: [answer.verdict, [*map(self._number, answer.problems)], [*map(self._number, answer.caveats)]]
                for feature, answer in answers.items()
            },
        }

    def _measurements(self, square: Square, run: SquareRun) -> dict[str, Any] | None:
        weights = {title_of(id_): each for id_, each in fingerprints_of(run.cell.measuring).items()}
        overheads = {title_of(e.id): ends for e in run.cell.measuring if (ends := overhead_interval(e.measurements))}
        own = {"machine": repr(kind_of_machine(run.result)), "weights": weights, "overheads": overheads}
        return {**self._place(square.stack, run.hardware), **own} if weights or overheads else None

    def _place(self, stack: Mapping[str, str], hardware: Hardware) -> dict[str, Any]:
        """`at` tells how far each version lies from its oldest, 0, to its newest, near 1."""
        pins = ((self._report.library_of(name), version) for name, version in stack.items())
        at = {pin[0]: round(self._ranks.get(pin, 0), 4) for pin in pins}
        return {"name": square_name(stack), "label": label(stack), "hardware": hardware, "at": at}

    def _number(self, flaw: Flaw) -> int:
        if (key := (flaw.title, flaw.basis)) not in self._numbers:
            self._numbers[key] = len(self._flaws)
            expected = "expected from its range" if flaw.basis is Basis.EXPECTED and flaw.known_issue else ""
            self._flaws.append(
                {
                    "title": flaw.title,
                    "issue": flaw.known_issue if flaw.known_issue in self._report.recorded else "",
                    "about": "; ".join(filter(None, [flaw.harm.label, flaw.strikes, expected])),
                    "silent": flaw.harm is Harm.WRONG_RESULTS,
                    "byDefault": flaw.by_default,
                }
            )
        return self._numbers[key]
