"""BLEU and Entity F1 as published for these benchmarks; see docs/benchmarks.md."""

from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from neural_assistant.data.benchmarks.glmp import Entry
from neural_assistant.data.benchmarks.tokenization import EntityTokenizer
from neural_assistant.dialogue.types import Output, Reference
from neural_assistant.metrics.statistics import Tally, tally_bleu, tally_count, tally_micro_f1


class BenchmarkScorer(NamedTuple):
    """A `Scorer` that holds the tokenised references."""

    entries: Mapping[str, Entry]
    entities: Set[str]  # The global list.
    tokenizer: EntityTokenizer
    leak: str | None  # How each dialogue's KB depends on its labels, if it does.

    def tokenize_output(self, prediction: Output, reference: Reference) -> Output:
        """See `Scorer.tokenize_output`."""
        tokenizer = self.tokenizer.extend_entities(
            self.entries[reference.dialogue_id].collect_values()
        )
        return prediction._replace(response=tokenizer(prediction.response))

    def tally_metrics(
        self, predictions: Sequence[Output], references: Sequence[Reference]
    ) -> dict[str, Tally]:
        """See `Scorer.tally_metrics`."""
        text_pairs, entity_pairs = [], []
        for output, reference in zip(predictions, references, strict=True):
            entry = self.entries[reference.dialogue_id]
            _, system, expected = entry.exchanges[reference.turn]
            tokens, kb_values = output.response.split() if expected else [], entry.collect_values()
            predicted = {
                token for token in tokens if token in self.entities or token in kb_values | expected
            }
            text_pairs.append((output.response, system))
            entity_pairs.append((predicted, set(expected)))
        return {
            "turns": tally_count(1 for _ in text_pairs),
            "bleu": tally_bleu(text_pairs, is_tokenized=True),
            "entity_f1": tally_micro_f1(entity_pairs),
        }
