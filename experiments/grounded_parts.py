"""Ablates each part of a trained grounded model, and scores the result on dev.

python -m experiments.grounded_parts --data_dir=DIR [--workdir=RUN]

Prints a line of JSON for each setting. Takes about 15 minutes on one shared core.
"""

import json
from typing import Any

from absl import app, flags

from neural_assistant import runtime, sharding
from neural_assistant.config import PARTS
from neural_assistant.data.corpora import load_corpus
from neural_assistant.evaluation import decode_and_score, examine
from neural_assistant.models.registry import build_codec, build_decoder
from neural_assistant.runs.run import Run
from neural_assistant.town.probes import METRICS

_WORKDIR = flags.DEFINE_string("workdir", None, "A grounded run; by default the bundled model.")
_DATA_DIR = flags.DEFINE_string("data_dir", None, "MultiWOZ's directory or zip. Default: download.")
_EVERY = flags.DEFINE_integer("every", 10, "Score one dev dialogue in this many.", lower_bound=1)


def main(_: list[str]) -> None:
    runtime.configure()
    run = Run.open(_WORKDIR.value)
    corpus = load_corpus(run.config.for_inference(data_dir=_DATA_DIR.value))
    dialogues, weights = corpus.get_split("dev")[:: _EVERY.value], run.load_best_weights()
    ablations: list[dict[str, Any]] = [{"samples": 1, "without": part} for part in ("", *PARTS)]
    for settings in [{"samples": run.config.samples, "without": ""}, *ablations]:
        config = run.config.for_inference(**settings)
        codec = build_codec(config, run.vocabulary, corpus.kb)
        decoder = build_decoder(codec, weights, sharding.make_mesh(None))
        examination, _failures = examine(run, "dev", per_kind=100, **settings)
        town_metrics = {key: examination[key] for name in METRICS for key in (name, f"{name}_n")}
        scores = decode_and_score(decoder, dialogues).scores
        print(json.dumps({**settings, **scores, "synthetic_town": town_metrics}), flush=True)


if __name__ == "__main__":
    app.run(main)
