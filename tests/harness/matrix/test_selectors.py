import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from torchmatrix.base.errors import BadInput
from torchmatrix.catalogue.releases import load_catalogue
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.matrix.ranges import admits
from torchmatrix.matrix.selectors import select_cells, selectors_for

MATRIX = load_matrix()


def chosen(text, name="torch"):
    return sorted({cell.versions[name] for cell in select_cells(MATRIX, text.split())}, key=Version)


@pytest.mark.parametrize(
    ("text", "torches"),
    [
        ("torch=2.1", ["2.1.2"]),
        ("Torch==2.1.*", ["2.1.2"]),
        ("torch=2.10", ["2.10.0"]),
        ("torch=2.1,2.5", ["2.1.2", "2.5.1"]),
        ("torch>=2.4 torch<2.6", ["2.4.1", "2.5.1"]),
        ("torch>2.0,<=2.2", ["2.1.2", "2.2.2"]),
        ("torch=latest", [MATRIX.torch[-1]]),
        ("python=3.9", ["1.8.1"]),
        ("lightning fairscale colossalai", ["2.1.2"]),
    ],
)
def test_selectors(text, torches):
    assert chosen(text) == torches


def test_exact_versions_mean_one_cell_in_the_matrix_or_not():
    for version in ("2.1.4", "2.0.7"):
        (cell,) = select_cells(MATRIX, ["torch=2.1.2", f"lightning={version}"])
        assert cell.versions == {"python": "3.10", "torch": "2.1.2", "lightning": version}


def test_pytorch_lightning_is_its_own_distribution_with_lightnings_pins():
    (cell,) = select_cells(MATRIX, ["torch=2.5", "PyTorch_Lightning=1.9"])

    assert cell.libraries == (("pytorch-lightning", "1.9.5"),)
    assert [pin.add for pin in MATRIX.pins_for(cell.versions)] == [("setuptools<81",)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("troch=2.1", "Did you mean torch?"),
        ("pytorch=2.1", "Did you mean torch?"),
        ("torch2.1", "Did you mean torch=2.1?"),
        ("torch=1.14", "Did you mean torch=1.13?"),
        ("torch=two", "no valid version"),
        ("torch=", "no valid version"),
        ("torch=2.5 lightning colossalai", "No cell matches all of"),
        ("lightning pytorch-lightning", "two names"),
        ("torch=2.7.1 pytorch-lightning=2.6.2", "compromised"),
    ],
)
def test_a_mistake_gets_the_nearest_valid_selector(text, message):
    with pytest.raises(BadInput) as error:
        select_cells(MATRIX, text.split())
    assert message in str(error.value)


def with_patches(text):
    return {
        tuple(cell.stack.values()) for cell in select_cells(MATRIX, text.split(), patches=True) if len(cell.stack) == 2
    }


def test_patches_come_as_well_each_on_its_own_torch():
    usual = {(torch, "2.1.4") for torch in MATRIX.torch}

    assert with_patches("pytorch-lightning=2.1") == usual | {("2.1.2", f"2.1.{n}") for n in range(4)}


def test_patches_run_on_a_torch_that_is_named():
    assert with_patches("torch=2.13 pytorch-lightning=2.6") == {("2.13.0", f"2.6.{n}") for n in (0, 1, 4, 5, 6)}


def test_patches_of_a_distribution_that_lists_none_are_refused():
    with pytest.raises(BadInput, match="listed as pytorch-lightning"):
        with_patches("lightning")
    with pytest.raises(BadInput, match=r"Add them under \[\[patches"):
        with_patches("colossalai")


@pytest.mark.parametrize(("name", "first"), [("pytorch-lightning", "1.8"), ("fairscale", "0.4")])
def test_the_patches_are_every_release_each_with_a_torch_that_it_declares(name, first):
    torches = {cell.stack[name]: cell.torch for cell in MATRIX.patch_cells if name in cell.stack}
    last = max(map(Version, torches))
    releases = [each for each in load_catalogue().releases(name) if Version(first) <= each.number <= last]

    assert {each.version for each in releases if not each.number.is_prerelease} == set(torches)
    assert all(admits(each.range_of("torch"), torches[each.version]) for each in releases if each.version in torches)


@given(st.sampled_from(MATRIX.locked_cells))
def test_a_cells_own_selectors_choose_just_it(cell):
    assert select_cells(MATRIX, selectors_for(MATRIX, cell.versions)) == [cell]


@given(st.sampled_from(MATRIX.torch), st.sampled_from(list(MATRIX.libraries)))
def test_selectors_intersect_in_any_order(torch, library):
    minor = "torch=" + torch.rpartition(".")[0]
    expected = [cell for cell in MATRIX.cells if cell.torch == torch and library in cell.versions]

    assert select_cells(MATRIX, [minor, library]) == select_cells(MATRIX, [library, minor]) == expected


@given(
    st.lists(
        st.tuples(st.sampled_from(["", "torch", "python", "lightning"]), st.text("=<>!~,.*+ 012ax", max_size=8)),
        max_size=2,
    )
)
def test_any_text_gives_cells_or_a_message(parts):
    try:
        answer = select_cells(MATRIX, ["".join(part) for part in parts])
    except BadInput as error:
        answer = str(error)
    assert answer
