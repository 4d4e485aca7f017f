"""Python imports this at its start while this folder is on PYTHONPATH. It starts the hooks that are asked for."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys

_FOLDER = os.path.dirname(os.path.abspath(__file__))


def _run(spec: importlib.machinery.ModuleSpec) -> None:
    assert spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


# The process may be any Python, in which torchmatrix is not installed.
_above_the_package = os.path.dirname(os.path.dirname(os.path.dirname(_FOLDER)))
if _package := importlib.machinery.PathFinder.find_spec("torchmatrix", [_above_the_package]):
    _run(_package)
    for _hook in os.environ.get("TORCHMATRIX_HOOKS", "").split():
        importlib.import_module(_hook).start()

# Python imports only the first sitecustomize on its path, so this one runs the one that it hides.
_others = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(_FOLDER)]
if _hidden := importlib.machinery.PathFinder.find_spec("sitecustomize", _others):
    _run(_hidden)
