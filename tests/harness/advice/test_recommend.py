import pytest


def test_it_gives_the_newest_set_that_works_with_its_pins_and_caveats(measured):
    answer = measured.ask("recommend", "torch=2.1", "lightning")
    assert (answer.status, answer.stack) == (0, {"torch": "2.1.2", "lightning": "2.5.6"})
    assert answer.install == "pip install torch==2.1.2 lightning==2.5.6 'numpy<2'"
    assert answer.lock.startswith("torchmatrix lock --export torch=2.1.2 lightning=2.5.6 >")
    assert len(answer.caveats) == 2 and "2026-03-04" in answer.text


def test_named_features_decide(measured):
    assert measured.ask("recommend", "lightning", "--feature", "fsdp").stack == {"torch": "2.5.1", "lightning": "2.1.4"}


def test_several_libraries_share_one_torch(measured):
    answer = measured.ask("recommend", "fairscale", "lightning")
    assert (
        answer.stack == {"torch": "2.1.2", "lightning": "2.5.6", "fairscale": "0.4.13"} and answer.basis == "expected"
    )


def test_beyond_a_declared_range_it_gives_the_lock_and_a_plain_alternative(measured):
    answer = measured.ask("recommend", "torch=1.13", "lightning")
    assert (answer.stack["lightning"], answer.install) == ("2.5.6", None)
    assert "would replace torch 1.13.1" in answer.text
    assert answer.within_declared["stack"]["lightning"] == "2.1.4"


def test_where_nothing_works_it_says_so(measured):
    answer = measured.ask("recommend", "torch=2.5", "fairscale")
    assert (answer.status, answer.verdict) == (1, "broken") and "set_to_none" in answer.text


@pytest.mark.parametrize("words", [["torch=2.9", "lightning"], ["lightning", "--gpu"]])
def test_what_was_not_measured_is_not_recommended(measured, words):
    answer = measured.ask("recommend", *words)
    assert (answer.status, answer.stack) == (3, None)


def test_another_python_gets_a_warning(measured):
    assert "on Python 3.10, and not on 3.12" in measured.ask("recommend", "lightning", "python=3.12").text


def test_a_partial_result_is_not_recommended(measured):
    measured.publish("2.5.1 lightning=2.7.0", selection=("-k", "weights"))
    assert measured.ask("recommend", "lightning").stack["lightning"] == "2.5.6"


def test_the_other_distribution_is_marked_as_a_neighbour(measured):
    answer = measured.ask("recommend", "pytorch-lightning")
    assert (answer.stack["pytorch-lightning"], answer.basis) == ("2.5.6", "expected")
    assert "from the same series" in answer.text


@pytest.mark.parametrize("words", [["lightening"], ["lightning=2.6.2"], ["lightning", "pytorch-lightning"]])
def test_bad_selectors_exit_2(measured, words):
    assert measured("recommend", *words).status == 2
