"""Measures whether weak positives leak the reference's entities or its wording, on 20% of dev.

python -m experiments.weak_label_leak --workdir=runs/paper/reader_seed0 --data_dir=DIR

Prints a line of JSON for the full KB, and one for the KB without its prose columns. The last line
has the percentage of the reference's entities that are in the oracle's triples. All settings LEAK.
Takes two minutes on one core.
"""

import dataclasses
import json
from collections.abc import Sequence

import numpy as np
from absl import app, flags, logging

from neural_assistant import runtime
from neural_assistant.data.corpora import load_corpus
from neural_assistant.dialogue.text import tokenize_words
from neural_assistant.dialogue.types import Corpus, Output
from neural_assistant.evaluation import evaluate
from neural_assistant.kb.knowledge_base import KnowledgeBase
from neural_assistant.metrics.responses import EntityMatcher
from neural_assistant.models.paper.selection import DEFAULT_ORACLE_SIZE, Oracle, WeakLabeller
from neural_assistant.runs.run import Run

_WORKDIR = flags.DEFINE_string("workdir", None, "A run with sampled triples.", required=True)
_DATA_DIR = flags.DEFINE_string("data_dir", None, "MultiWOZ's directory or zip. Default: download.")
_PROSE_COLUMNS = ("introduction", "openhours", "signature")


def _measure_coverage(corpus: Corpus, selections: Sequence[np.ndarray]) -> dict[str, float]:
    """Returns the percentage of prose in `selections`, and their coverage of the entities."""
    matcher = EntityMatcher(corpus.kb)
    is_prose, has_entity, has_lookup = list[bool](), list[bool](), list[bool]()
    turns = [turn for dialogue in corpus.get_split("dev") for turn in dialogue.turns]
    for turn, indices in zip(turns, selections, strict=True):
        triples = [corpus.kb.triples[index] for index in indices]
        phrases = {
            tokenize_words(text) for triple in triples for text in (triple.subject, triple.object)
        }
        expected = matcher.find_entities(tokenize_words(turn.response))
        is_prose += [triple.relation in _PROSE_COLUMNS for triple in triples]
        has_entity += [entity in phrases for entity in expected]
        has_lookup += [entity in phrases for entity in expected & matcher.lookups]
    indicators = {
        "prose_percent": is_prose,
        "entities_held": has_entity,
        "lookups_held": has_lookup,
    }
    return {name: round(100 * float(np.mean(values)), 1) for name, values in indicators.items()}


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    runtime.configure()
    run = Run.open(_WORKDIR.value)
    config = run.config.for_inference(data_dir=_DATA_DIR.value, kb_size=run.config.kb_size)
    full_corpus = load_corpus(config)
    dialogues = full_corpus.get_split("dev")[::5]
    corpus = dataclasses.replace(full_corpus, splits={"dev": dialogues})
    outputs = [Output(t.actions or (), t.response) for d in dialogues for t in d.turns]
    for excluded in ((), _PROSE_COLUMNS):
        tables = {
            name: [{c: value for c, value in row.items() if c not in excluded} for row in rows]
            for name, rows in corpus.kb.tables.items()
        }
        reduced = dataclasses.replace(corpus, kb=KnowledgeBase(tables))
        positives = [
            indices[: config.kb_size] for indices in map(WeakLabeller(reduced.kb), outputs)
        ]
        scores = evaluate(run, reduced, "dev", config)[1].scores
        print(json.dumps({"without": excluded, **scores, **_measure_coverage(reduced, positives)}))
    oracle = Oracle(corpus.kb, DEFAULT_ORACLE_SIZE)
    selected = [triples for dialogue in dialogues for triples in oracle(dialogue)]
    print(json.dumps({"oracle": _measure_coverage(corpus, selected)}))


if __name__ == "__main__":
    app.run(main)
