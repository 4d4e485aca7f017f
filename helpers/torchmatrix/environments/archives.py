"""Reads files out of a release's wheel or source archive on an index. Nothing in it is run."""

from __future__ import annotations

import contextlib
import io
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import remotezip

from torchmatrix.base.errors import MachineFault
from torchmatrix.environments.releases import TIMEOUT, File, connection


@dataclass(frozen=True)
class SourceArchive:
    names: list[str]  # of a source archive, without its top folder
    read: Callable[[str], bytes]


@contextlib.contextmanager
def opened(file: File, whole: bool = False) -> Iterator[SourceArchive]:
    """Of a wheel, only the parts that are read are fetched, unless `whole`."""
    try:
        with connection(file.url) as session, contextlib.ExitStack() as stack:
            if file.name.endswith(".whl") and not whole:
                with contextlib.suppress(remotezip.RangeNotSupported):
                    wheel = stack.enter_context(remotezip.RemoteZip(file.url, session=session, timeout=TIMEOUT))
                    yield SourceArchive(wheel.namelist(), wheel.read)
                    return
            answer = session.get(file.url, timeout=TIMEOUT)
            answer.raise_for_status()
            yield _unpacked(file.name, io.BytesIO(answer.content))
    except (OSError, EOFError, remotezip.RemoteZipError, zipfile.BadZipFile, tarfile.TarError) as error:
        raise MachineFault(f"Cannot read {file.name} on the index: {str(error)[:200]}. Try again.") from None


def _unpacked(name: str, data: io.BytesIO) -> SourceArchive:
    if name.endswith((".whl", ".zip")):
        zipped = zipfile.ZipFile(data)
        inner = {each if name.endswith(".whl") else each.partition("/")[2]: each for each in zipped.namelist()}
        return SourceArchive(list(inner), lambda each: zipped.read(inner[each]))
    with tarfile.open(fileobj=data) as tar:
        texts = ((each, tar.extractfile(each)) for each in tar if each.name.endswith((".py", ".txt", "PKG-INFO")))
        contents = {each.name.partition("/")[2]: stream.read() for each, stream in texts if stream}
    return SourceArchive(list(contents), contents.__getitem__)
