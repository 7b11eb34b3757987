import re
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spherecluster.senses import find_datetimes, is_scheduling, split_sentences
from spherecluster.senses.parsing import datetime_grammar


@pytest.mark.parametrize(
    "marked",
    [
        "Does [Tues 3-4pm] suit?",
        "It is on [the 14th].",
        "[Next week] is calmer.",
        "Away [10/22 - 10/29], sorry.",
        "I'm out [Friday] but [Monday at 3] works",
        "Kick-off is [Wed., Oct. 3, 2029 at 9:30 a.m. EST] in room 4.",
        "Pick [Monday, Tuesday or Thursday morning].",
        "The freeze runs [2029-03-01 to 2029-03-04].",
        "Free on [Sat], or in [May].",
        "It shipped [two weeks ago].",
        "Lunch [tomorrow (Friday)] then?",
        "Try [the first week of June].",
        # One list, or two clauses.
        "[Monday and Tuesday] are fine.",
        "I'm out [Monday] and [Tuesday] works.",
        "I'm out [Friday]. [Monday] works.",
        "I'm out [Fri]. [Monday] works.",
        # One range, or an old time and a new one.
        "I'm away from [Monday to Wednesday].",
        "We moved it from [Monday] to [Wednesday].",
        "We moved it to [Wednesday] from [Monday].",
        "We moved it to [Wednesday from 2 to 3].",
        # Not datetimes.
        "May I ask why this may fail?",
        "I sat in the sun with Jan.",
        "We met at 3 sites on the 14th floor.",
        "It costs $3.30, or 1/2 of that; call 555-0100 about version 2.10.",
        "Good morning, and wait a second.",
    ],
)
def test_finds_exactly_the_marked_spans(marked):
    text = re.sub(r"[][]", "", marked)
    assert [text[i:j] for i, j in find_datetimes(text)] == re.findall(r"\[(.*?)]", marked)


_WORDS = sorted(
    {word for words in datetime_grammar.CLASSES.values() for word in words.split()}
    | {"3", "14", "3:30", "10/22", "2029", "14th", "\n", "\r\n", "\u0130", "\ufeff", "\u00e9"}
)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from(_WORDS) | st.text(max_size=3), max_size=25).map(" ".join))
def test_spans_are_ordered_trimmed_and_within_sentences(text):
    spans, sentences = find_datetimes(text), split_sentences(text)
    assert all(first[1] <= second[0] for first, second in pairwise(spans))
    for start, end in spans:
        assert text[start:end] == text[start:end].strip() != ""
        assert any(first <= start and end <= last for first, last in sentences)


def test_abbreviations_and_wrapped_lines_do_not_split_sentences():
    expected = [
        "Dr. Lee is out on Oct. 3, and the rest of the team is at a long\nworkshop.",
        "The Wed. call is off!",
        "Thanks",
    ]
    for separator in " ", "\n", "\r\n\r\n":
        text = separator + separator.join(expected) + separator
        assert [text[i:j] for i, j in split_sentences(text)] == expected


def test_filter_requires_a_datetime_or_scheduling_word():
    assert is_scheduling("Are you available?")
    assert is_scheduling("Friday it is.")
    assert not is_scheduling("The build is green.")
