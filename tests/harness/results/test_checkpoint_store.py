import json

import pytest

from torchmatrix.base.errors import BadInput, MachineFault
from torchmatrix.results.checkpoint_store import CheckpointStore, Written

OLD, NEW = {"torch": "1.13.1"}, {"torch": "2.5.1"}


@pytest.fixture
def store(tmp_path):
    (tmp_path / "store").mkdir()
    return CheckpointStore(tmp_path / "store")


def contents(store, into, kind="torch"):
    return [(writer, path.read_bytes()) for writer, path in store.copy_out(kind, into)]


def test_a_reader_gets_the_listed_files_of_its_kind(store, tmp_path, monkeypatch):
    store.put(b"no writer vouched for this")
    written = [
        Written("torch", OLD, store.put(b"old")),
        Written("lightning", OLD, store.put(b"a Trainer's")),
        Written("torch", NEW, store.put(b"new")),
    ]
    for name, value in store.sealed(written).environment.items():
        monkeypatch.setenv(name, value)

    assert contents(CheckpointStore.from_environment(), tmp_path) == [(OLD, b"old"), (NEW, b"new")]


def test_two_writers_of_the_same_bytes_are_both_read(store, tmp_path):
    sealed = store.sealed([Written("torch", writer, store.put(b"same")) for writer in (OLD, NEW)])
    assert contents(sealed, tmp_path) == [(OLD, b"same"), (NEW, b"same")]


@pytest.mark.parametrize("damage", [lambda path: path.write_bytes(b"other"), lambda path: path.unlink()])
def test_a_changed_or_missing_checkpoint_is_not_handed_out(store, tmp_path, damage):
    digest = store.put(b"old")
    sealed = store.sealed([Written("torch", OLD, digest)])
    damage(store.folder / digest)

    with pytest.raises(MachineFault, match="has changed since it was written"):
        sealed.copy_out("torch", tmp_path)
    assert not list(tmp_path.glob("*.ckpt"))


def test_a_file_cannot_be_added_to_the_index_afterwards(store, tmp_path):
    sealed = store.sealed([])
    added = [{"kind": "torch", "writer": OLD, "sha256": store.put(b"foreign")}]
    (store.folder / sealed.index).write_text(json.dumps(added))

    with pytest.raises(MachineFault):
        sealed.copy_out("torch", tmp_path)


def test_nothing_is_read_while_cells_are_still_writing(store, tmp_path):
    store.put(b"old")
    with pytest.raises(MachineFault):
        store.copy_out("torch", tmp_path)


def test_outside_the_command_there_is_no_store(store, monkeypatch):
    for name in store.environment:
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(BadInput, match="torchmatrix portability"):
        CheckpointStore.from_environment()
