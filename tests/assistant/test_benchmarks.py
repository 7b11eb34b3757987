"""The published benchmarks: their readers, their rebuilt files and their metrics."""

import json
import shutil

import numpy as np
import pytest

from neural_assistant import Config, InputError
from neural_assistant.data import archives
from neural_assistant.data.benchmarks import glmp, single_domain, smd, tokenization
from neural_assistant.data.corpora import load_corpus, select_scoring_dialogues
from neural_assistant.dialogue.types import Output, Reference
from neural_assistant.evaluation import evaluate
from neural_assistant.models.registry import get_model_family
from neural_assistant.runs.run import Run
from neural_assistant.training.trainer import train

DIALOGUES = """\
0 otter_lodge poi otter_lodge
0 otter_lodge area north
0 otter_lodge phone 01632_960001
1 a place in the north ?\totter_lodge is in the north .\t['otter_lodge', 'north']
2 i do n't have its number .\tit is 01632_960001 .\t['01632_960001']
3 thanks\tgoodbye .\t[]

0 heron_inn poi heron_inn
0 heron_inn area south
1 the south , please\ttry heron_inn .\t['heron_inn']
"""
FORECAST_AND_BOOKING = """\
#weather#
0 today monday
0 oak_bay monday hail
0 oak_bay monday low 20f
0 oak_bay tuesday clear_skies
1 weather ?\thail\t['hail']

#hotel#
0 north 4_star name otter_lodge
0 otter_lodge stars 4_star
0 otter_lodge pricerange <dontknow>
0 south 3_star ab12cd34 name heron_inn
0 heron_inn stars 3_star
0 heron_inn ref ab12cd34
0 heron_inn choice a_few
0 4_star ab12cd34 name otter_lodge
0 otter_lodge stars 4_star
1 hello\thello\t[]
"""


@pytest.fixture
def config(tmp_path):
    """A synthetic benchmark in CamRest's layout."""
    for split in ("train", "dev", "test"):
        (tmp_path / f"{split}.txt").write_text(DIALOGUES)
    entities = {"poi": ["otter_lodge", "heron_inn"], "area": ["north", "south", "west"]}
    (tmp_path / "camrest676-entities.json").write_text(json.dumps(entities))
    records = [
        {"name": "Otter Lodge", "area": "north", "phone": "01632 960001", "id": "1"},
        {"name": "heron inn", "area": "south", "postcode": "Z.Z 1, 2 A.B", "id": "2"},
    ]
    (tmp_path / "CamRestDB.json").write_text(json.dumps(records))
    return Config.from_preset("grounded", data="camrest", data_dir=str(tmp_path))


def compute_scores(corpus, responses, split="test"):
    references = [
        Reference(dialogue.id, number, Output((), turn.response))
        for dialogue in corpus.get_split(split)
        for number, turn in enumerate(dialogue.turns)
    ]
    predictions = [
        Output((), text) for text in responses or [r.output.response for r in references]
    ]
    predictions = list(map(corpus.scorer.tokenize_output, predictions, references))
    return {
        name: t.compute_total()
        for name, t in corpus.scorer.tally_metrics(predictions, references).items()
    }


def test_corpus_has_plain_text_and_both_per_dialogue_and_whole_kbs(config):
    corpus = load_corpus(config)
    first = corpus.get_split("test")[0]
    assert first.turns[1][:2] == ("i don't have its number.", "it is 01632 960001.")
    assert first.kb.tables == {"restaurant": corpus.kb.tables["restaurant"][:1]}
    assert corpus.kb.tables["restaurant"][1]["postcode"] == "zz12ab"
    training_dialogues = get_model_family(config).prepare_corpus(corpus, config).get_split("train")
    assert [dialogue.kb is None for dialogue in training_dialogues] == [False, False, True, True]
    whole = select_scoring_dialogues(corpus, "test", config.for_inference(whole_kb=True))
    assert [dialogue.kb for dialogue in whole] == [None, None]


def test_entity_f1_counts_true_positives_and_both_error_types(config):
    corpus = load_corpus(config)
    assert compute_scores(corpus, None) == {"turns": 4, "bleu": 100, "entity_f1": 100}
    responses = [
        "Otter Lodge is west, west of 01632 960001.",  # TP, FN and two FPs.
        "Call Heron Inn.",  # FN, and an FP from the whole KB.
        "North!",  # This turn has no gold entity, so it does not count.
        "Heron Inn, on 01632 960001.",  # TP. The number is in neither entity list.
    ]
    assert compute_scores(corpus, responses)["entity_f1"] == round(100 * 2 * 2 / (2 * 2 + 2 + 3), 2)


def test_bleu_is_not_smoothed(config):
    assert compute_scores(load_corpus(config), ["Otter Lodge is in"] * 4)["bleu"] == 0


def test_forecast_and_booking_facts_are_grouped_into_records(tmp_path):
    (tmp_path / "dev.txt").write_text(FORECAST_AND_BOOKING)
    weather, hotel = glmp.read_entries(tmp_path / "dev.txt")
    start = {"name": "weather", "location": "oak bay"}
    assert weather.build_records() == [
        start | {"day": "monday", "forecast": "hail", "low": "20f"},
        start | {"day": "tuesday", "forecast": "clear skies"},
    ]
    shared = {"ref": "ab12cd34", "worded choice": "a few"}
    assert hotel.build_kb().tables == {
        "hotel": [
            {"name": "otter lodge", "stars": "4 star"} | shared,
            {"name": "heron inn", "stars": "3 star"} | shared,
        ]
    }


def test_fingerprint_ignores_line_endings_and_byte_order_mark(config, tmp_path):
    clean = load_corpus(config).fingerprint
    saved = "\ufeff" + DIALOGUES.replace("\n\n", "\n \n\n").replace("\n", "\r\n").rstrip()
    (tmp_path / "test.txt").write_bytes(saved.encode())
    assert load_corpus(config).fingerprint == clean


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (DIALOGUES.replace("\t", "    "), "dev.txt, line 4: expected"),
        (DIALOGUES.replace("['heron_inn']", "heron_inn"), "line 10: the gold entities"),
        (DIALOGUES + "\n0 a area b\n", "line 12: a dialogue with no turns"),
    ],
)
def test_invalid_line_error_gives_the_line_number(config, tmp_path, text, cause):
    (tmp_path / "dev.txt").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_corpus(config)


@pytest.mark.parametrize(
    ("style", "text", "tokens"),
    [
        ("smd", "You're near P.F. Changs, at 5 PM.", "you are near p_._f_._changs , at 5pm"),
        ("smd", "It's 60-70F in room 100.", "it s 60f - 70f in room 100"),
        ("camrest", "It isn't Rosa's Inn.", "it is n't rosa_'_s_inn ."),
        ("single_domain", "Rosa's has four stars at 17:30", "rosa ' s has 4_star at 17:30"),
    ],
)
def test_tokenizer_applies_each_benchmarks_rules(style, text, tokens):
    entities = "p_._f_._changs", "rosa_'_s_inn", "4_star"
    assert (
        tokenization.EntityTokenizer(getattr(tokenization, f"normalize_{style}_text"), entities)(
            text
        )
        == tokens
    )


def test_smd_json_is_converted_to_glmp_entries(tmp_path):
    def build_turn(speaker, text):
        return {"turn": speaker, "data": {"utterance": text}}

    item = {"event": "tennis match", "time": "2 pm", "room": "-"}
    utterances = [("driver", "When is it?"), ("assistant", "At 2 PM."), ("driver", "Thanks")]
    scenario = {"task": {"intent": "schedule"}, "kb": {"items": [item]}}
    raw = [{"scenario": scenario, "dialogue": [build_turn(*pair) for pair in utterances]}]
    (tmp_path / "train.json").write_text(json.dumps(raw))
    (entry,) = smd.read_entries(tmp_path / "train.json", "train", frozenset())
    assert entry.build_records() == [{"name": "tennis match", "time": "2pm"}]
    assert entry.exchanges == [("when is it ?", "at 2pm", {"2pm"})]


def test_camrest_rejects_models_trained_on_its_test_split(config, tmp_path):
    with pytest.raises(InputError, match="trained on multiwoz, which holds the test dialogues"):
        evaluate(Run.open(), load_corpus(config), "test", config)
    # A descendant of the bundled model, identifiable only by its "inherited" list.
    Run.open().export(child := tmp_path / "child")
    manifest = json.loads((child / "run.json").read_text())
    manifest["config"] |= {"data": "smd", "start_from": "parent"}
    (child / "run.json").write_text(json.dumps(manifest | {"inherited": ["multiwoz"]}))
    for source in ("bundled", str(child)):
        contaminated = Config.from_preset("grounded", data="camrest", start_from=source)
        with pytest.raises(InputError, match="holds the test dialogues of camrest"):
            train(contaminated, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def compute_agreement(rebuilt, official):
    """Returns the fraction of identical responses, and the recall of gold entities."""
    pairs = [
        pair
        for actual, expected in zip(rebuilt, official, strict=True)
        for pair in zip(actual.exchanges, expected.exchanges, strict=False)
    ]
    exact_match = np.mean([actual.system == expected.system for actual, expected in pairs])
    recall = np.mean(
        [
            entity in actual.gold_entities
            for actual, expected in pairs
            for entity in expected.gold_entities
        ]
    )
    print(f"same responses {exact_match:.3f}, gold entities found {recall:.3f}")
    return exact_match, recall


def test_smd_rebuilt_from_json_agrees_with_its_dev_file(real_data, tmp_path):
    shutil.copytree(real_data / "kvret" / "glmp_format", tmp_path, dirs_exist_ok=True)
    tmp_path.chmod(0o700)
    shutil.copy(tmp_path / "dev.txt", tmp_path / "train.txt")  # Quicker than rebuilding that too.
    corpus = load_corpus(Config(data="smd", data_dir=str(tmp_path)))
    with archives.open_file_tree(real_data / "kvret", "smd") as files:
        rebuilt = smd.read_entries(
            files.require_file("kvret_dev_public.json"), "dev", corpus.scorer.entities
        )
    official = glmp.read_entries(tmp_path / "dev.txt")
    assert min(compute_agreement(rebuilt, official)) > 0.98
    assert [entry.collect_values() for entry in rebuilt] == [
        entry.collect_values() for entry in official
    ]
    assert compute_scores(corpus, None, "dev")["entity_f1"] > 99


def test_single_domain_rebuilt_from_multiwoz_agrees_with_its_dev_file(real_data, real_multiwoz):
    directory = real_data / "multiwoz_single_domain"
    rebuilt = single_domain.rebuild_entries(directory / "dev_ids.tsv", real_multiwoz)
    official = glmp.read_entries(directory / "dev.txt")

    def collect_words(entry):
        return {word for user, system, _ in entry.exchanges for word in f"{user} {system}".split()}

    bags = [
        (collect_words(entry), entry) for entry in rebuilt
    ]  # The ids are not in the file's order.
    paired = [
        max(bags, key=lambda b: len(b[0] & w) / len(b[0] | w))[1]
        for w in map(collect_words, official)
    ]
    assert len({entry.id for entry in paired}) == len(official)
    assert min(compute_agreement(paired, official)) > 0.95


def test_only_camrest_test_split_overlaps_multiwoz_train_split(real_data, real_multiwoz):
    def get_opening_letters(texts):
        return "".join(filter(str.isalpha, " ".join(texts[:3]).lower()))

    training_openings = {
        get_opening_letters([t for turn in d.turns for t in turn[:2]])
        for d in real_multiwoz.get_split("train")
    }
    overlap_counts = {
        directory: sum(
            get_opening_letters([text for exchange in entry.exchanges for text in exchange[:2]])
            in training_openings
            for entry in glmp.read_entries(next((real_data / directory).rglob("test.txt")))
        )
        for directory in ("kvret", "camrest676", "multiwoz_single_domain")
    }
    assert overlap_counts["camrest676"] > 100
    assert overlap_counts["kvret"] == overlap_counts["multiwoz_single_domain"] == 0
    ids = set((real_data / "multiwoz_single_domain" / "test_ids.tsv").read_text().split()[::2])
    assert ids <= {dialogue.id for dialogue in real_multiwoz.get_split("test")}
