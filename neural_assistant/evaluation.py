"""Scores a run's best checkpoint on a split."""

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from neural_assistant import hardware
from neural_assistant.batching.batch import Row
from neural_assistant.config import Config
from neural_assistant.data.corpora import check_contamination, load_corpus, select_scoring_dialogues
from neural_assistant.decoding.decoder import Decoder
from neural_assistant.dialogue.types import Corpus, Dialogue, Output, Reference, Scorer
from neural_assistant.errors import InputError
from neural_assistant.inference.assistant import Assistant
from neural_assistant.metrics import responses, statistics
from neural_assistant.models.registry import build_codec, build_decoder
from neural_assistant.protocols import OpaqueCodec
from neural_assistant.runs.run import Run
from neural_assistant.town import probes, tables

_TOWN_SEEDS = {"dev": 1, "test": 2}  # Seed 0 is for the demo and chat.


class ScoredPredictions(NamedTuple):
    tallies: Mapping[str, statistics.Tally]
    predictions: list[Output]
    references: Sequence[Reference]

    @property
    def scores(self) -> dict[str, float]:
        return {name: tally.compute_total() for name, tally in self.tallies.items()}

    def format_json_lines(self) -> str:
        """Returns one prediction a line: dialogue_id, turn, response and actions."""
        rows = (
            {
                "dialogue_id": reference.dialogue_id,
                "turn": reference.turn,
                "response": prediction.response,
                "actions": [action._asdict() for action in prediction.actions],
            }
            for prediction, reference in zip(self.predictions, self.references, strict=True)
        )
        return "".join(json.dumps(row) + "\n" for row in rows)


def decode_and_score(
    decoder: Decoder, dialogues: Sequence[Dialogue], scorer: Scorer | None = None
) -> ScoredPredictions:
    """Decodes every system turn of `dialogues` and scores it, with `scorer` for a benchmark."""
    prompts, references = decoder.codec.encode_prompts(dialogues)
    return score_sequences(
        decoder.codec, prompts, decoder.generate_sequences(prompts), references, scorer
    )


def score_sequences(
    codec: OpaqueCodec,
    prompts: Sequence[Row],
    sequences: Sequence[object],
    references: Sequence[Reference],
    scorer: Scorer | None = None,
) -> ScoredPredictions:
    """Scores what `Decoder.generate_sequences` returned for `prompts`. This uses no device."""
    config, predictions = codec.config, list(map(codec.decode_output, prompts, sequences))
    if scorer:
        predictions = list(map(scorer.tokenize_output, predictions, references))
        return ScoredPredictions(
            scorer.tally_metrics(predictions, references), predictions, references
        )
    expected = [reference.output for reference in references]
    tallies = responses.tally_metrics(
        config.task, predictions, expected, codec.kb, config.uses_multiwoz_entities
    )
    return ScoredPredictions(tallies, predictions, references)


def evaluate(
    run: Run | str | os.PathLike[str],
    corpus: Corpus | None = None,
    split: str = "dev",
    config: Config | None = None,
) -> tuple[dict[str, Any], ScoredPredictions]:
    """Decodes a split with a run's best weights, and scores it.

    Args:
        run: A trained run or an export, or its directory.
        corpus: The dialogues and the KB. By default, those that `config` names.
        split: "train", "dev" or "test".
        config: From `run.config.for_inference`. By default only a benchmark's own KBs leak.

    Returns:
        The metrics with the settings that they depend on, and the predictions.
    """
    run = run if isinstance(run, Run) else Run.open(run)
    config = config or run.config.for_inference()
    corpus = corpus or load_corpus(config)
    config = config.fit_to_kb(len(corpus.kb))
    check_contamination(config.data, run.training_corpora, run.path)
    dialogues, scorer = select_scoring_dialogues(corpus, split, config), corpus.scorer
    codec = build_codec(config, run.vocabulary, corpus.kb, dialogues, run.schema)
    scored = decode_and_score(build_decoder(codec, run.load_best_weights()), dialogues, scorer)
    uses_dialogue_kbs = config.kb_mode != "none" and any(dialogue.kb for dialogue in dialogues)
    kb_size = config.kb_size or (len(corpus.kb) if config.kb_mode == "all" else None)
    result = scored.scores | {
        "intervals": statistics.compute_intervals(
            scored.tallies, [r.dialogue_id for r in scored.references]
        ),
        "split": split,
        "corpus": corpus.name,
        "corpus_fingerprint": corpus.fingerprint,
        "synthetic": corpus.synthetic,
        "kb_mode": "own" if uses_dialogue_kbs else config.kb_mode,
        "kb_size": None if uses_dialogue_kbs else kb_size,
        "leak": scorer.leak if scorer and uses_dialogue_kbs else config.kb.leak,
    }
    return result | _describe_model(run, config), scored


def examine(
    run: Run, split: str, triples: int | None = None, per_kind: int = 200, **settings: Any
) -> tuple[dict[str, Any], list[probes.Failure]]:
    """Scores the factual accuracy of a run's replies about an unseen generated town.

    Args:
        run: A trained run or an export.
        split: "dev" or "test". Each has its own town and questions.
        triples: The approximate size of the town's KB, if not the default.
        per_kind: The number of questions of each kind.
        **settings: Decoding settings, for `Config.for_inference`.

    Returns:
        The metrics with the settings that they depend on, and the incorrect replies.
    """
    if split not in _TOWN_SEEDS:
        raise InputError(f"unknown split {split!r}; the examiner has {' and '.join(_TOWN_SEEDS)}")
    town = tables.generate_town(_TOWN_SEEDS[split], triples)
    has_kb = run.config.kb_mode != "none"
    assistant = Assistant(run, town if has_kb else None, **settings)
    report = probes.examine(assistant.responses, town, _TOWN_SEEDS[split], per_kind, split)
    result = report.metrics | {"split": split, "synthetic": True, "kb_size": len(town)}
    return result | _describe_model(run, assistant.config), report.failures


def _describe_model(run: Run, config: Config) -> dict[str, Any]:
    decoding_settings = (
        "beam_size",
        "samples",
        "value_bar",
        "value_weight",
        "length_penalty",
        "seed",
        "without",
    )
    return {
        **{name: getattr(config, name) for name in decoding_settings},
        "precision": str(hardware.resolve_product_dtype(config.precision)),
        **run.training_summary,
        "trained_on": run.training_corpora,
        "parameters": run.parameter_count,
        "training_corpus_fingerprint": run.fingerprint,
        "training_config": dataclasses.asdict(run.config.strip_paths()),
    }
