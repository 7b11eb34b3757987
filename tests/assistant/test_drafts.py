"""Rendering and filtering of the grounded model's output tokens. No network runs."""

import pytest

from neural_assistant import Config, KnowledgeBase
from neural_assistant.dialogue.statements import NO_INFORMATION
from neural_assistant.dialogue.types import Corpus, Dialogue, Turn
from neural_assistant.dialogue.vocabulary import END, RESPONSE
from neural_assistant.models.grounded import tokens
from neural_assistant.models.grounded.codec import GroundedCodec
from neural_assistant.models.grounded.draft_parser import DraftParser
from neural_assistant.models.grounded.drafts import NO_MATCH, ResponseConstraints

CONFIG = Config.from_preset("grounded")
KB = KnowledgeBase(
    {
        "inn": [
            {"name": "Otter Lodge", "area": "north", "phone": "01632960001"},
            {"name": "Heron Inn", "area": "north", "phone": "01632960002"},
            {"name": "Badger House", "area": "south"},
        ],
        "bus": [{"line": f"B{n}X", "leaves": f"0{n}:15"} for n in range(5, 9)],
    }
)
DIALOGUE = Dialogue("0", (Turn("An inn in the north?", "There are 2. I suggest Otter Lodge."),))
VOCABULARY = GroundedCodec.learn_vocabulary(Corpus("c", {"train": [DIALOGUE]}, KB), CONFIG)


def build_draft(*parts, counts=(2, 4)):
    """Each part is text, a token ID, a (record, column) to read, or (count, "") for a count."""
    codec = GroundedCodec(CONFIG, VOCABULARY, KB)
    index, rows = codec.index, []
    for part in (RESPONSE, *parts, END, END):
        if isinstance(part, tuple):
            column = [c.name for c in index.columns].index(part[1])
            value = index.cells[index.columns[column].slot, part[0]]
            rows.append((9999, tokens.FIRST_KIND_ID, value, part[0], column, 0.5))
        else:
            ids = [part] if isinstance(part, int) else VOCABULARY.encode_text(part)
            rows += [(n, n, -1, -1, -1, 1.0) for n in ids]
    return DraftParser(index, VOCABULARY)(list(zip(*rows, strict=True)), {}, counts)


def test_a_response_may_repeat_a_time_or_an_ordinal_and_read_a_reference():
    kb = KnowledgeBase({"event": [{"name": "yoga", "time": "3pm", "ref": "ab12cd34"}]})
    codec = GroundedCodec(CONFIG, VOCABULARY, kb)
    history_values, index = codec.encode_prompt(["at 3 PM on the 12th"]).history_values, codec.index
    words = [
        (n, n, -1, -1, -1, 1.0) for n in [RESPONSE, *VOCABULARY.encode_text("your reference is")]
    ]
    read = (
        9999,
        tokens.FIRST_KIND_ID,
        index.value_indices["ab12cd34"],
        0,
        len(index.columns) - 1,
        1.0,
    )
    copies = [(9999, tokens.FIRST_KIND_ID, number, -1, -1, 1.0) for number in history_values]
    rows = [*words, read, *copies, (END, END, -1, -1, -1, 1.0)]
    filtered = DraftParser(index, VOCABULARY)(
        list(zip(*rows, strict=True)), history_values, (1,)
    ).render_response(ResponseConstraints())
    assert filtered.response == "Your reference is ab12cd34 3pm 12th"


def test_a_response_has_the_kbs_spelling_capitals_and_its_facts():
    filtered = build_draft(
        "i suggest a", (0, "name"), ". call", (0, "phone"), " !"
    ).render_response(ResponseConstraints())
    assert filtered.response == "I suggest an Otter Lodge. Call 01632960001!"
    assert filtered.facts[1] == ("Otter Lodge", "phone", "01632960001", 0.5)
    assert filtered.is_complete


@pytest.mark.parametrize(
    "unsupported",
    [
        ("call", (2, "phone")),
        ("it is", tokens.FIRST_KIND_ID),
        ("quote", tokens.OUTCOME_VALUE),
        ("call 555",),
        ("your reference is", (0, "phone")),
        ("we have", (2, ""), "inns in the", (0, "area")),
        ("it is booked",),
    ],
)
def test_an_unsupported_sentence_is_dropped(unsupported):
    assert build_draft("sure.", *unsupported, ". bye.").render_response(ResponseConstraints()) == (
        "Sure. Bye.",
        [],
        False,
    )
    assert (
        build_draft(*unsupported).render_response(ResponseConstraints()).response == NO_INFORMATION
    )


def test_where_nothing_matches_a_record_is_offered_only_as_an_alternative():
    assert (
        build_draft("try", (0, "name"), counts=(0, 4))
        .render_response(ResponseConstraints())
        .response
        == NO_MATCH
    )
    assert (
        build_draft("no, but try", (0, "name"), counts=(0, 4))
        .render_response(ResponseConstraints())
        .is_complete
    )


def test_constraints_can_allow_outcome_values_and_a_success_claim():
    filtered = build_draft("booked:", tokens.OUTCOME_VALUE, ".").render_response(
        ResponseConstraints(["xY-1"], allows_success_claim=True)
    )
    assert filtered.response == "Booked: xY-1."
