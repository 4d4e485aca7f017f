"""A package index on disk, with stub releases of torch and lightning, and the real test tools repacked as wheels."""

import base64
import functools
import hashlib
import http.server
import importlib.metadata
import io
import tarfile
import threading
import zipfile

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

TORCH = """
import os, sys
from types import SimpleNamespace
class Tensor:
    __add__ = __matmul__ = lambda self, other: self
    def item(self): return 2
made = []
def ones(*shape, device):
    if failure := os.environ.get("TOY_GPU_FAILURE"):
        raise RuntimeError(failure)
    made.append(device)
    return Tensor()
def set_num_threads(count): pass
default_generator = SimpleNamespace(seed=lambda: None)
nn = SimpleNamespace(functional=SimpleNamespace(conv2d=lambda one, other: one))
cuda = sys.modules["torch.cuda"] = SimpleNamespace(
    device_count=lambda: 1,
    is_initialized=lambda: bool(made),
    memory_stats=lambda gpu: {"allocation.all.allocated": len(made)},
    nccl=SimpleNamespace(all_reduce=lambda tensors: None),
)
"""
BACKEND = """
{code}
import zipfile
def build_wheel(folder, *_, **__):
    with zipfile.ZipFile(folder + "/{name}-{version}-py3-none-any.whl", "w") as wheel:
        about = "{name}-{version}.dist-info/"
        wheel.writestr("{name}/__init__.py", "")
        wheel.writestr(about + "METADATA", "Metadata-Version: 2.1\\nName: {name}\\nVersion: {version}\\n")
        wheel.writestr(about + "WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr(about + "RECORD", "{name}/__init__.py,,\\n" + about + "RECORD,,\\n")
    return "{name}-{version}-py3-none-any.whl"
"""
GOOD = "def double(number): return 2 * number"
# Version: its code, and what it requires.
LIGHTNING = {
    "1.0.0": (GOOD, ["torch"]),
    "1.1.0": (GOOD, ["torch<2"]),  # works beyond its declared range
    "1.2.0": ("def double(number): return 3 * number", ["torch"]),  # silently wrong
    "1.3.0": ("from torch import _six", ["torch"]),  # broken import
    "1.4.0": (GOOD, ["torch", "numpy<1"]),  # uninstallable
    "1.5.0": (GOOD, ["torch>=2"]),
}


def digest_of(data):
    return f"sha256={base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip('=')}"


class ToyIndex:
    def __init__(self, folder):
        self.folder = folder
        self.requests, self.sent = [], []
        for version in ("1.0.0", "2.0.0"):
            self.add("torch", version, {"torch/__init__.py": TORCH, "torch/distributed.py": ""})
        for version, (code, requires) in LIGHTNING.items():
            self.add("lightning", version, {"lightning/__init__.py": code}, requires)
        for version in ("1.26.0", "2.0.0"):
            self.add("numpy", version, {"numpy/__init__.py": ""})
        self._repack(["pytest", "pytest-xdist", "psutil", "packaging", "setuptools"])
        index = self

        class Handler(http.server.SimpleHTTPRequestHandler):
            def log_message(self, *_):
                index.requests.append(self.path)

            def copyfile(self, source, output):
                index.sent.append(self.path)
                super().copyfile(source, output)

        self.server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder))
        self.url = f"http://127.0.0.1:{self.server.server_port}/"
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def add(self, name, version, files, requires=(), edits=None):
        """`edits` replace files once the record is written. None removes one."""
        stem = f"{name.replace('-', '_')}-{version}"
        metadata = [
            f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}",
            *(f"Requires-Dist: {r}" for r in requires),
        ]
        files = {
            **files,
            f"{stem}.dist-info/METADATA": "\n".join(metadata) + "\n",
            f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        contents = {path: data.encode() if isinstance(data, str) else data for path, data in files.items()}
        record = "".join(f"{path},{digest_of(data)},{len(data)}\n" for path, data in contents.items())
        record += f"{stem}.dist-info/RECORD,,\n"
        page = self.folder / name
        page.mkdir(exist_ok=True)
        with zipfile.ZipFile(page / f"{stem}-py3-none-any.whl", "w") as wheel:
            for path, data in {**contents, f"{stem}.dist-info/RECORD": record, **(edits or {})}.items():
                if data is not None:
                    wheel.writestr(zipfile.ZipInfo(path), data)  # with a fixed date, so that its hash is fixed
        self._list(page)

    def add_source(self, name, version, code, builds_with=(), static=False):
        """A release with no wheel, whose build first runs `code`. With `static` metadata, resolving builds nothing."""
        module = name.replace("-", "_")
        stem = f"{module}-{version}"
        system = f'[build-system]\nrequires = {[*builds_with]}\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        system += f'[project]\nname = "{name}"\nversion = "{version}"\ndependencies = []\n' * static
        files = {"pyproject.toml": system, "backend.py": BACKEND.format(code=code, name=module, version=version)}
        (page := self.folder / name).mkdir(exist_ok=True)
        with tarfile.open(page / f"{stem}.tar.gz", "w:gz") as archive:
            for path, text in files.items():
                member = tarfile.TarInfo(f"{stem}/{path}")
                member.size = len(text)
                archive.addfile(member, io.BytesIO(text.encode()))
        self._list(page)

    def _list(self, page):
        digests = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in sorted(page.glob("*-*"))}
        (page / "index.html").write_text("".join(f'<a href="{n}#sha256={d}">{n}</a>\n' for n, d in digests.items()))

    def _repack(self, names):
        for name in names:  # grows with each one's requirements
            installed = importlib.metadata.distribution(name)
            requires = [
                r
                for r in map(Requirement, installed.requires or ())
                if not r.marker or r.marker.evaluate({"extra": ""})
            ]
            names += [canonicalize_name(r.name) for r in requires if canonicalize_name(r.name) not in names]
            code = [
                f for f in installed.files if f.suffix != ".pyc" and ".." not in f.parts and "dist-info" not in str(f)
            ]
            files = {str(f): f.read_binary() for f in code if f.locate().is_file()}  # a RECORD may list folders
            self.add(name, installed.version, files, [r.name for r in requires])
