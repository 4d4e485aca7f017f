"""Which build of torch a stack has, and whether that suits its GPU, its driver and torchvision and the like."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from packaging.version import Version

from torchmatrix.advice.installing import BUILD, Changes, Install
from torchmatrix.advice.obstacles import Obstacle
from torchmatrix.catalogue.builds import Build, UsersGpu, builds_of, cuda_of, is_known, is_on_index, load_builds
from torchmatrix.catalogue.releases import Catalogue
from torchmatrix.judge.verdicts import Flaw
from torchmatrix.matrix.ranges import series

OF_THE_GPU = _NO_KERNELS, _OLD_DRIVER, _NO_CUDA = "gpu-has-no-kernels", "driver-too-old", "build-has-no-cuda"


def build_named(catalogue: Catalogue, torch: str, name: str | None) -> Build | None:
    """An empty name stands for PyPI's build, and None for one that is not known."""
    every = builds_of(catalogue, torch) if name is not None else []
    return next((each for each in every if (each.name == name if name else each.on_pypi)), None)


def build_for(catalogue: Catalogue, torch: str, gpu: UsersGpu) -> Build | None:
    """PyPI's, if that runs on the GPU."""
    return next((each for each in builds_of(catalogue, torch) if each.runs_on(gpu)), None)


def nearest_that_run(catalogue: Catalogue, torch: str, gpu: UsersGpu) -> list[tuple[str, Build]]:
    """Another build of this release, or else the nearest newer series that has one, and the nearest older."""
    if own := build_for(catalogue, torch, gpu):
        return [(torch, own)]
    final = (
        each for each in catalogue.releases("torch") if not each.number.is_prerelease and "yanked" not in each.marks
    )
    newest = {series(each.version): each.version for each in final}.values()
    fitting = [(each, build) for each in newest if (build := build_for(catalogue, each, gpu))]
    newer = [each for each in fitting if Version(each[0]) > Version(torch)]
    return [*newer[:1], *[each for each in fitting if each not in newer][-1:]]


def unsuited(torch: str, build: Build, gpu: UsersGpu) -> Flaw | None:
    """Why this build cannot train on the GPU, if it cannot."""
    named = f"torch {torch}+{build.name}"
    if not build.cuda:
        return Flaw(
            f"{named} has no CUDA, so it cannot use {gpu}", workaround="Install a build for CUDA.", known_issue=_NO_CUDA
        )
    if not build.has_kernels_for(gpu):
        built = ", ".join(f"sm_{each}" for each in build.architectures)
        card = UsersGpu(gpu.name, gpu.capability)
        return Flaw(f"{named} has no kernels for {card}", f"It is built for {built}.", known_issue=_NO_KERNELS)
    if not build.runs_with_driver(gpu):
        oldest = load_builds().drivers.get(str(build.cuda), "later")
        return Flaw(
            f"{named} is too new for {gpu.driver}",
            f"It is built for CUDA {build.cuda}, which needs driver {oldest} or later.",
            f"Upgrade the driver to {oldest}, or install a build for CUDA {gpu.newest_cuda}.",
            known_issue=_OLD_DRIVER,
        )
    return None


def from_builds(
    catalogue: Catalogue, install: Install, companions: Sequence[str], gpu: UsersGpu | None, fresh: bool
) -> Iterator[Obstacle]:
    if not (torch := install.versions.get("torch")) or (name := install.builds.get("torch")) is None:
        return
    build = build_named(catalogue, torch, name)
    if fresh and is_known(name) and not is_on_index(name, torch):
        others = [each for each in builds_of(catalogue, torch) if each.runs_on(gpu or UsersGpu())]
        others.sort(key=lambda each: each.cuda != cuda_of(name))
        flaw = Flaw(f"PyTorch's index {name} has no torch {torch}, so pip refuses this file")
        yield Obstacle(flaw, instead=[_to(torch, each, torch) for each in others[:1]])
    elif build and gpu and (fault := unsuited(torch, build, gpu)):
        yield Obstacle(fault, instead=[_to(*each, torch) for each in nearest_that_run(catalogue, torch, gpu)])
    elif build:
        yield from _mixed(
            catalogue, install.versions, build, {n: install.builds[n] for n in companions if n in install.builds}
        )


def _mixed(
    catalogue: Catalogue, versions: Mapping[str, str], build: Build, others: Mapping[str, str]
) -> Iterator[Obstacle]:
    """Each compares CUDA's major version with torch's as it is imported. torchaudio compares the minor too."""
    usual = build_named(catalogue, versions["torch"], "")
    for package, name in others.items():
        own = name or (usual.name if usual else "")
        if cuda_of(own) and (own != build.name if package == "torchaudio" else cuda_of(own) != build.cuda):
            flaw = Flaw(
                f"{package} {versions[package]}+{own} cannot be loaded with torch {versions['torch']}+{build.name}",
                cause="Its compiled operators load only into a torch for the same CUDA.",
                workaround="Install both from one index.",
            )
            yield Obstacle(flaw, instead=[{package: versions[package], BUILD: build.index}])


def _to(version: str, build: Build, now: str) -> Changes:
    return {**({} if version == now else {"torch": version}), BUILD: build.index}
