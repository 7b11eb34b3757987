"""Scores a trained model on dev in float32 and in bfloat16, with greedy decoding.

python -m experiments.precision --data_dir=DIR [--workdir=RUN]
"""

import json

from absl import app, flags

from neural_assistant import runtime
from neural_assistant.data.corpora import load_corpus
from neural_assistant.evaluation import decode_and_score
from neural_assistant.models.registry import build_codec, build_decoder
from neural_assistant.runs.run import Run

_WORKDIR = flags.DEFINE_string("workdir", None, "A run; by default the bundled model.")
_DATA_DIR = flags.DEFINE_string("data_dir", None, "MultiWOZ's directory or zip. Default: download.")
_EVERY = flags.DEFINE_integer("every", 10, "Score one dev dialogue in this many.", lower_bound=1)


def main(_: list[str]) -> None:
    runtime.configure()
    run = Run.open(_WORKDIR.value)
    corpus = load_corpus(run.config.for_inference(data_dir=_DATA_DIR.value))
    dialogues, weights = corpus.get_split("dev")[:: _EVERY.value], run.load_best_weights()
    for precision in ("float32", "bfloat16"):
        config = run.config.for_inference(samples=1, precision=precision)
        codec = build_codec(config, run.vocabulary, corpus.kb, dialogues, run.schema)
        scores = decode_and_score(build_decoder(codec, weights), dialogues).scores
        print(json.dumps({"precision": precision, **scores}), flush=True)


if __name__ == "__main__":
    app.run(main)
