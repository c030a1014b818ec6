import random
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from casekit.data.loops import find_loops

BEFORE, AFTER = "Seven sixes are 42.\n\n", "\n\nSo there are 42 buns."
DOUBT = "Perhaps the trays are not all full, so I should count them again."
DOUBTS = [
    DOUBT,
    "But the problem says that each tray holds six buns.",
    "Alternatively, the baker may have eaten one of them.",
    "No, nothing in the text suggests anything like that.",
]


def with_one_copy(text):
    for loop in reversed(find_loops(text)):
        text = text[: loop.period_end] + text[loop.end :]
    return text


@pytest.mark.parametrize(
    ("copy", "separator"),
    [
        (DOUBT, " "),
        (DOUBT, "\n\n"),
        (DOUBT, " \n\n"),
        ("\n\n".join(DOUBTS), "\n\n"),
        ("wait", " "),
        ("也许托盘没有装满，所以我应该再数一遍。", ""),
        (r"x = \frac{14}{3} + 2^{10}", "\n"),
    ],
)
def test_one_copy_of_a_loop_is_left(copy, separator):
    assert with_one_copy(BEFORE + separator.join([copy] * 150) + AFTER) == BEFORE + copy + AFTER


def test_a_loop_that_was_cut_off_loses_its_last_part_of_a_copy():
    assert with_one_copy(BEFORE + f"{DOUBT} " * 30 + DOUBT[:20]) == BEFORE + DOUBT


def test_two_loops_are_found_apart():
    text = " ".join([DOUBTS[0]] * 40) + "\n\nThat is settled.\n\n" + " ".join([DOUBTS[1]] * 40)
    assert with_one_copy(text) == f"{DOUBTS[0]}\n\nThat is settled.\n\n{DOUBTS[1]}"


@pytest.mark.parametrize(
    "copy",
    ["Attempt {}: I count the 7 trays again.", "{}. Let me check the trays again.", "第{}次检查：托盘都是满的。"],
)
def test_a_changing_counter_hides_no_loop(copy):
    text = BEFORE + "\n".join(copy.format(count) for count in range(1, 121)) + AFTER
    assert with_one_copy(text) == BEFORE + copy.format(1) + AFTER


def test_the_same_sentences_in_any_order_are_a_loop():
    text = BEFORE + " ".join(random.Random(0).choices(DOUBTS, k=200)) + AFTER
    short = with_one_copy(text)
    assert len(short) < 600
    assert all(sentence in short for sentence in (BEFORE, *DOUBTS, AFTER))


def test_a_series_that_never_ends_is_a_loop():
    assert find_loops(BEFORE + "".join(f"For n = {n}, the square is {n * n}.\n" for n in range(400)) + "For n")


def test_a_runaway_number_is_a_loop():
    assert find_loops("The price is 1." + "0" * 900)


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(f"For n = {n}, the square is {n * n}, which is not 2000." for n in range(60)),
        "\n".join(f"Try n = {n}. We divide and look at the remainder. It is not zero, so go on." for n in range(60)),
        "\n".join(f"On day {n} the baker has sold {6 * n} of the buns." for n in range(1, 61)),
        "\n".join(f"Is {n} a divisor of the number? No, it is not." for n in range(2, 14)),
        "\n".join(f"assert area({n}) == {n}" for n in range(60)),
        " \\\\\n".join([" & ".join("0" * 12)] * 12),
        "|" + "---|" * 80,
        "1/3 = 0." + "3" * 300,
        f"{DOUBT} " * 3,
        "".join(
            f"{draft}\n```\n" + "".join(f"total += part_{c}\n" for c in "abcdefgh" * 1) + "```\n" for draft in DOUBTS
        ),
    ],
    ids=lambda text: text[:16],
)
def test_cases_tables_and_drafts_are_no_loop(text):
    assert find_loops(BEFORE + text + AFTER) == []


@settings(max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.sampled_from([*DOUBTS, " ", "\n", "Go {}. ", "7", "wait "]), st.integers(1, 90))))
def test_loops_lie_in_order_within_the_text(runs):
    text = "".join(piece.format(count) for piece, copies in runs for count in range(copies))
    loops = find_loops(text)
    assert all(0 <= loop.start < loop.period_end < loop.end <= len(text) for loop in loops)
    assert all(first.end <= second.start for first, second in pairwise(loops))
