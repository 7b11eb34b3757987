import pytest
from hypothesis import given
from hypothesis import strategies as st

from neural_assistant import Action
from neural_assistant.dialogue.types import Output
from neural_assistant.dialogue.vocabulary import ACTION, ARGUMENT, END, RESPONSE, VALUE, Vocabulary


def test_an_output_round_trips(small):
    actions = Action("hotel-book", {"day": "friday", "note": "a=b, (c)"}), Action("wave", {})
    output = Output(actions, "it's at 19:30. 好的 ☃")
    assert small.vocabulary.decode_output(small.vocabulary.encode_output(output)) == output


def test_case_curly_apostrophes_and_punctuation_do_not_change_a_word(small):
    encode = small.vocabulary.encode_text
    assert encode("It\N{RIGHT SINGLE QUOTATION MARK}s FRIDAY") == encode("it's friday")
    assert encode("19:30.") == [*encode("19:30"), encode("goodbye.")[-1]]


@given(st.text(st.characters()))
def test_no_text_encodes_to_a_control_token(small, text):
    assert min(small.vocabulary.encode_text(f"<user> <action> </s> {text}")) > RESPONSE


def test_unfinished_parts_of_an_output_are_dropped(small):
    day, friday = map(small.vocabulary.encode_text, ("day", "friday"))
    tokens = [VALUE, ACTION, ACTION, *day, ARGUMENT, *day, VALUE, *friday, ARGUMENT, *friday]
    expected = Output((Action("day", {"day": "friday"}),), "")
    assert small.vocabulary.decode_output([*tokens, END, RESPONSE, *day]) == expected


@pytest.mark.parametrize("message_length", [10, 1900])
@pytest.mark.parametrize("size", [512, 2048])
def test_an_alphabet_larger_than_the_vocabulary_round_trips(size, message_length):
    alphabet = "".join(chr(0x4E00 + offset) for offset in range(1900))
    texts = [alphabet[start : start + message_length] for start in range(0, 1900, message_length)]
    vocabulary = Vocabulary.learn_subwords([*texts, alphabet[-1] * 1500], size, ["<extra>"])
    assert len(vocabulary) <= size
    assert vocabulary.decode_tokens(vocabulary.encode_text(alphabet)) == alphabet
    assert len(vocabulary.encode_text(alphabet[-1], joined=True)) == 1


def test_a_corpus_with_no_text_gives_a_byte_vocabulary():
    vocabulary = Vocabulary.learn_subwords(["", " "], 512)
    assert vocabulary.decode_tokens(vocabulary.encode_text("mug")) == "mug"
