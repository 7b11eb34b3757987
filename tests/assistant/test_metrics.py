import json
import random
import subprocess
import sys

import pytest

from neural_assistant import Action, KnowledgeBase
from neural_assistant.dialogue.text import tokenize_words
from neural_assistant.dialogue.types import Output, Reference
from neural_assistant.evaluation import ScoredPredictions
from neural_assistant.metrics import responses

KB = KnowledgeBase(
    {
        "hotel": [
            {"name": "north star lodge", "area": "north", "phone": "01632960001", "type": "hotel"}
        ]
    }
)


def compute_scores(*arguments):
    return {
        name: tally.compute_total() for name, tally in responses.tally_metrics(*arguments).items()
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("01632 960-001", "01632960001"),
        ("CB2 1SJ", "cb21sj"),
        ("TR 1234 at 9:05", "tr1234 at 09:05"),
        ("4.4 GBP", "4.40 pounds"),
        ("Four-stars, King's", "4 star , kings"),
    ],
)
def test_value_spellings_are_normalized(text, expected):
    assert tokenize_words(text) == tuple(expected.split())


def test_entities_are_found_by_longest_match():
    found = responses.EntityMatcher(KB).find_entities(
        tokenize_words("North Star Lodge, a hotel; north star, 3 stars")
    )
    assert found == {("north", "star", "lodge"), ("north",), ("3", "star")}


def test_metrics_match_a_manually_computed_example():
    def build_booking(day):
        return (Action("hotel-book", {"day": day, "people": "2"}),)

    predictions = [
        Output(build_booking("friday"), "call 01632960001 or 01632960002"),
        Output((), "the north"),
    ]
    references = [
        Output(build_booking("monday"), "North Star Lodge is on 01632 960001"),
        Output((), "Bye"),
    ]
    scores = compute_scores("response", predictions, references, KB)
    del scores["bleu"]
    assert scores == {
        "turns": 2,
        "action_f1": 50,
        "entity_f1": 50,
        "entity_f1_entity_turns": 66.67,
        "lookup_f1": 100,
        "codes_said": 2,
        "invented_percent": 50,
    }
    assert compute_scores("response", references, references, KB)["bleu"] == 100
    assert compute_scores("belief", predictions, references, KB) == {"turns": 2, "belief_f1": 50}


def test_metrics_match_the_independent_scorer(real_data, real_multiwoz, tmp_path):
    scorer_script = real_data.parent / "judge" / "score_multiwoz.py"
    if not scorer_script.exists():
        pytest.skip("the independent scorer is not in the data's parent directory")
    rng, references, predictions = random.Random(0), [], []
    for name, turns, _ in real_multiwoz.get_split("dev"):
        for number, turn in enumerate(turns):
            references.append(Reference(name, number, turn.build_output("response")))
            actions = rng.choice([turn.actions, rng.choice(turns).actions, (Action("wave", {}),)])
            response = rng.choice([turn.response, turn.user, rng.choice(turns).response])
            predictions.append(Output(actions, response))
    scores = compute_scores(
        "response", predictions, [r.output for r in references], real_multiwoz.kb
    )
    file = tmp_path / "predictions.jsonl"
    file.write_text(ScoredPredictions(scores, predictions, references).format_json_lines())
    command = [
        sys.executable,
        scorer_script,
        file,
        "--split=dev",
        f"--data={real_data / 'multiwoz'}",
    ]
    assert scores == json.loads(subprocess.check_output(command))
