"""Counts the public projects that hold each known issue's trigger, and writes the counts to the catalogue.

python benchmarks/reach.py PROJECT_FOLDER...

A trigger is found where the source writes out each of its parts, even with a value that comes from elsewhere. Every
`yes` is printed with its lines, to be read: one that is false means that the trigger must be narrowed.
"""

from __future__ import annotations

import dataclasses
import json
import sys
from collections import Counter
from pathlib import Path

from torchmatrix.advice.applying import SourceJudge, judge_source
from torchmatrix.advice.issues import Issues
from torchmatrix.catalogue import files, reach
from torchmatrix.catalogue.names import load_names
from torchmatrix.catalogue.settings import load_settings
from torchmatrix.judge.judge import Judge
from torchmatrix.judge.verdicts import Applies
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.matrix.triggers import Trigger


def main(folders: list[str]) -> None:
    issues = [issue for issue in Issues(Judge(load_matrix())).every if issue.trigger]
    found = Counter(dict.fromkeys((issue.id for issue in issues), 0))
    names = load_names(load_settings())
    for folder in folders:
        source = judge_source([Path(folder)], issues)
        calls = [dataclasses.replace(call, open=False) for call in source.facts.calls]
        written_out = SourceJudge(dataclasses.replace(source.facts, calls=calls), {}, names)
        for issue in issues:
            visible = Trigger(part for part in issue.trigger if all(sign.kind != "unseen" for sign in part))
            sure = Trigger(tuple(sign for sign in part if not sign.only_maybe) or part for part in visible)
            found[issue.id] += bool(sure) and written_out.shows(sure)[0] is not Applies.NO
            applies, places = source.shows(issue.trigger)
            if applies is Applies.YES:
                print(issue.id, *places)
    counts = {"format": files.FORMAT, "projects": len(folders), "found": dict(sorted(found.items()))}
    reach.FILE.write_text(json.dumps(counts, indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
