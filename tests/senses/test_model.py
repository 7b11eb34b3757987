import random
import re

import pytest

from spherecluster.senses import DatetimeSenses, Mention, generate_corpus
from spherecluster.senses.methods.cues import CUE_WINDOW, CueParser
from spherecluster.senses.methods.features import extract_features
from spherecluster.senses.parsing.phrases import split_phrases

SIGNS = {"+": "admissible", "-": "inadmissible", "0": "other"}
MARKED = [
    "I'm out [-Friday] but [+Monday at 3] works",
    "[+Friday] works but I'm out [-Monday at 3]",
    "If [+this week] doesn't work, how about [+next Tuesday]?",
    "Since [-this week] doesn't work, let's try [+next Tuesday].",
    "I can do [+Monday] but not [-Tuesday].",
    "[+Monday] works, but [-Tuesday] doesn't.",
    "[-Tuesday] I'm out, [+Wednesday] I'm free.",
    "Any day except [-Wednesday] is fine.",
    "I'm busy [-next week] except [+Thursday].",
    "I'm not busy [+Friday].",
    "[+Friday] is not a problem.",
    "I don't think [-Friday] will work.",
    "Neither [-Monday] nor [-Tuesday] works.",
    "I'm on leave until [+Monday].",
    "I'm on leave through [-Monday].",
    "Can we move our [-3pm] to [+4pm]?",
    "[-Thursday]'s demo has been cancelled.",
    "She has a dentist appointment at [-2pm], so let's do [+4pm].",
    "I won't be around on these days:\n- [-June 3]\n- [-June 9]",
    "I am away\n[-Friday].\n\nCan you meet [+Monday]?",
    "See you [0tomorrow]!",
    "Please send the deck by [0Friday].",
    "I was out sick [0last week].",
    "The dashboard server is unavailable [0tonight].",
]


def parse_markup(marked):
    matches = re.findall(r"\[(.)(.*?)]", marked)
    return re.sub(r"\[.(.*?)]", r"\1", marked), [
        (datetime_text, SIGNS[sign]) for sign, datetime_text in matches
    ]


def predict_labels(model, text, spans=None):
    return [
        (text[mention.start : mention.end], mention.label) for mention in model.predict(text, spans)
    ]


def build_row(text, datetime_text, label):
    start = text.index(datetime_text)
    return {
        "text": text,
        "mentions": [{"start": start, "end": start + len(datetime_text), "label": label}],
    }


@pytest.mark.parametrize("marked", MARKED)
def test_labels_are_correct_without_labelled_data(model, marked):
    text, expected = parse_markup(marked)
    assert predict_labels(model, text) == expected


@pytest.mark.parametrize("fixture", ["model", "article"])
@pytest.mark.parametrize(
    "transform",
    [
        str.upper,
        str.lower,
        lambda text: text.replace("'", "\u2019"),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace(" ", "\u00a0"),
        lambda text: "\ufeff" + text,
    ],
)
def test_typography_changes_nothing_and_offsets_index_the_text(request, fixture, transform):
    model = request.getfixturevalue(fixture)

    def predict_normalized(text):
        return [
            (text[i:j].lower().split(), *prediction) for i, j, *prediction in model.predict(text)
        ]

    for text, _ in map(parse_markup, MARKED):
        assert predict_normalized(transform(text)) == predict_normalized(text)


def test_case_folding_does_not_shift_offsets(model):
    assert predict_labels(model, "\u0130zmir \U0001f600 I'm out Friday") == [
        ("Friday", "inadmissible")
    ]


def test_batched_labels_equal_single_predictions(model, sentences):
    texts = ["", "No dates here.", *sentences[:300]]
    assert list(model.label(texts)) == [(text, model.predict(text)) for text in texts]


def test_work_for_each_datetime_is_bounded_in_a_megabyte_line(model):
    text = "I'm out Friday but Monday works and some long words fill the line " * 16_000
    assert len(text) > 1_000_000
    [phrase] = split_phrases(text)
    assert len(phrase.slots) == 32_000
    assert (
        max(len(features.names) for features in extract_features(phrase, CueParser({})))
        < 3 * CUE_WINDOW
    )


def test_labelled_mentions_override_the_rules(model):
    text = "I will be in Lisbon on {}."
    rows = [
        build_row(text.format(day), day, "admissible") for day in ["Monday", "May 4", "Friday"] * 2
    ]
    assert predict_labels(model.taught(rows), text.format("Tuesday")) == [("Tuesday", "admissible")]
    assert predict_labels(model, text.format("Tuesday")) == [("Tuesday", "inadmissible")]


def test_fit_with_labels_needs_no_corpus():
    rows = [
        build_row(f"Pager rota has me {day}", day, "inadmissible")
        for day in ["Monday", "May 4"] * 3
    ]
    model = DatetimeSenses().fit([], labelled=rows)
    assert predict_labels(model, "Pager rota has me Friday") == [("Friday", "inadmissible")]


def test_seed_words_extend_the_lexicon(model, sentences):
    text = "I'm heads down Friday"
    seeded = DatetimeSenses(seeds={"inadmissible": ["Heads Down"]}).fit(sentences)
    assert (
        predict_labels(seeded, text) == [("Friday", "inadmissible")] != predict_labels(model, text)
    )


def test_callers_spans_replace_the_finder(model):
    text = "I'm out during sprint nine, and away until Monday"
    assert predict_labels(model, text, [(37, 49), (15, 26)]) == [
        ("sprint nine", "inadmissible"),
        ("until Monday", "admissible"),
    ]
    assert model.predict(text, []) == []
    DatetimeSenses().fit(["away for sprint nine"], spans=[[(9, 20)]])


@pytest.mark.parametrize(
    ("spans", "message"),
    [
        ([(3, 99)], "outside"),
        ([(3, 3)], "empty"),
        ([(0, 5), (4, 9)], "overlap"),
        ([("0", 3)], "integers"),
    ],
)
def test_invalid_spans_are_rejected(model, spans, message):
    with pytest.raises(ValueError, match=message):
        model.predict("I'm out Friday", spans)


def test_the_filter_is_replaceable(sentences):
    seen = []
    DatetimeSenses(keep=lambda sentence: seen.append(sentence) or True).fit(
        ["Hello. I'm out Friday."]
    )
    assert seen == ["Hello.", "I'm out Friday."]
    with pytest.raises(ValueError, match="no datetimes"):
        DatetimeSenses(keep=lambda _: False).fit(sentences)


@pytest.mark.parametrize("method", ["default", "article"])
def test_fit_handles_minimal_corpora(method):
    with pytest.raises(ValueError, match="no datetimes"):
        DatetimeSenses(method=method).fit(["Are you available?"])
    for corpus in ["Friday"], ["I'm out Friday"] * 5:
        [mention] = DatetimeSenses(method=method).fit(corpus).predict("Monday")
        assert isinstance(mention, Mention)
        assert 1 / 3 <= mention.probability <= 1


def test_contexts_without_a_rule_are_clustered_into_senses():
    rng = random.Random(0)
    topics = ["apples pears plums figs limes".split(), "iron zinc tin lead gold".split()]  # noqa: SIM905
    corpus = [" ".join(rng.sample(topics[i % 2], 3)) + " Monday" for i in range(440)]
    senses = DatetimeSenses().fit(corpus).describe_senses(corpus)
    assert len(senses) > 1
    for sense in senses:
        assert any(set(sense.words) <= set(topic) for topic in topics)


def test_invalid_usage_raises_descriptive_errors():
    with pytest.raises(RuntimeError, match="not fitted"):
        DatetimeSenses().predict("hello")
    with pytest.raises(ValueError, match="method must be one of"):
        DatetimeSenses(method="magic")
    with pytest.raises(ValueError, match="list of words"):
        DatetimeSenses(seeds={"inadmissible": "away"})
    with pytest.raises(ValueError, match="row 2: the label 'maybe'"):
        DatetimeSenses().fit([], [*generate_corpus(1), build_row("Friday", "Friday", "maybe")])
