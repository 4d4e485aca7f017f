"""Compiled extensions are held to what the real loader does with them."""

import shutil
import subprocess
import sys

import pytest

OLD, NEW = "_ZN3c103addEi", "_ZN3c103addEl"  # c10::add(int), and c10::add(long)


class Environment:
    def __init__(self, root):
        self.root, self.site = root, root / "lib/python3.11/site-packages"
        self.site.mkdir(parents=True)
        (root / "pyvenv.cfg").write_text("")
        self.libraries = self.site / "torch/lib"
        self.add("torch", "2.5.1", {"lib/libc10.so": (f"void {NEW}(void) {{}}", [])})

    def add(self, name, version, objects):
        for file, (code, needs) in objects.items():
            (path := self.site / name / file).parent.mkdir(parents=True, exist_ok=True)
            linked = [
                "-Wl,--no-as-needed",
                *map(str, needs),
                f"-Wl,-soname,{path.name}",
                f"-Wl,-rpath,{self.libraries}",
            ]
            subprocess.run(
                ["cc", "-shared", "-fPIC", "-o", path, "-xc", "-", "-xnone", *linked], input=code, text=True, check=True
            )
        (info := self.site / f"{name}-{version}.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        (info / "RECORD").write_text("".join(f"{name}/{file},,\n" for file in objects))

    def loads(self, file):
        code = f"import ctypes, os; ctypes.CDLL({str(self.site / file)!r}, os.RTLD_NOW)"
        return subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


@pytest.mark.parametrize(
    ("declaration", "other_cuda", "fits"),
    [
        (f"void {NEW}(void); void use(void) {{ {NEW}(); }}", False, True),
        (f"void {OLD}(void); void use(void) {{ {OLD}(); }}", False, False),
        (f"__attribute__((weak)) void {OLD}(void); void use(void) {{ {OLD}(); }}", False, True),
        (f"void {NEW}(void); void use(void) {{ {NEW}(); }}", True, False),
    ],
    ids=["same-torch", "another-torch", "optional-symbol", "another-cuda"],
)
def test_an_unknown_packages_extension_is_judged_as_the_loader_would(ask, tmp_path, declaration, other_cuda, fits):
    environment = Environment(tmp_path / "venv")
    environment.add("toolkit", "1", {"libcudart.so.9": ("", [])})
    needs = [
        environment.libraries / "libc10.so",
        *([environment.site / "toolkit/libcudart.so.9"] if other_cuda else []),
    ]
    environment.add("speedy", "1.0", {"_C.so": (declaration, needs)})
    for each in environment.site.glob("toolkit*"):
        shutil.rmtree(each)

    answer = ask.json("check", "venv")

    assert environment.loads("speedy/_C.so") is fits
    assert [each["title"].split()[0] for each in answer.problems] == ([] if fits else ["speedy"])
    assert answer.verdict == ("works" if fits else "broken")


def test_an_extension_that_wants_a_toolkit_of_torchs_own_cuda_fits_that_torch(ask, tmp_path):
    environment = Environment(tmp_path / "venv")
    environment.add("toolkit", "1", {"libcudart.so.9": ("", [])})
    needs = [environment.libraries / "libc10.so", environment.site / "toolkit/libcudart.so.9"]
    environment.add("speedy", "1.0", {"_C.so": ("", needs)})
    needs[1].rename(environment.libraries / "libcudart-80664282.so.9")
    shutil.rmtree(environment.site / "toolkit-1.dist-info")
    with (environment.site / "torch-2.5.1.dist-info/RECORD").open("a") as record:
        record.write("torch/lib/libcudart-80664282.so.9,,\n")

    assert ask.json("check", "venv").problems == []


def test_a_damaged_or_missing_file_is_no_verdict(ask, tmp_path):
    environment = Environment(tmp_path / "venv")
    environment.add("speedy", "1.0", {"a.so": ("", []), "b.so": ("", [])})
    (environment.site / "speedy/a.so").write_bytes((environment.site / "speedy/a.so").read_bytes()[:100])
    (environment.site / "speedy/b.so").unlink()

    assert ask.json("check", "venv").problems == []


@pytest.mark.parametrize(
    ("release", "cuda", "fits"),
    [
        ("0.45.5", "'12.4'", True),
        ("0.45.5", "'12.1'", False),
        ("0.50.0", "'12.1'", True),
        ("0.50.0", "'11.8'", False),
        ("0.45.5", "None", True),
    ],
)
def test_bitsandbytes_needs_a_library_for_torchs_cuda(ask, tmp_path, release, cuda, fits):
    environment = Environment(tmp_path / "venv")
    (environment.site / "torch/version.py").write_text(f"debug = False\ncuda: Optional[str] = {cuda}\n")
    environment.add("bitsandbytes", release, {"libbitsandbytes_cuda124.so": ("", [])})

    on_a_gpu, anywhere = ask.json("check", "venv", "--gpu", "A100"), ask.json("check", "venv")

    assert [each["title"].split()[0] for each in on_a_gpu.problems] == ([] if fits else ["bitsandbytes"])
    assert anywhere.problems == [] and any("libraries for 12.4" in each for each in anywhere.notes) is not fits
