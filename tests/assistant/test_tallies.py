import numpy as np
import pytest
from sacrebleu.metrics import BLEU

from neural_assistant.metrics import statistics


def test_per_turn_statistics_give_corpus_bleu():
    predictions = ["The inn is in the north.", "", "Yes, it has parking", "a b"]
    references = ["the inn is in the south.", "Goodbye.", "yes, it has free parking.", "a b c d"]
    expected = BLEU(lowercase=True).corpus_score(predictions, [references]).score
    assert 0 < expected < 100
    assert statistics.tally_bleu(
        zip(predictions, references, strict=True)
    ).compute_total() == round(expected, 2)


def test_interval_resamples_dialogues_and_not_turns():
    """Duplicating turns within a dialogue must not narrow the interval."""
    is_correct = np.arange(400) % 2

    def compute_width(copies, dialogues):
        tally = statistics.tally_percentage((int(r), 1) for r in np.repeat(is_correct, copies))
        low, high = statistics.compute_intervals({"accuracy": tally}, dialogues)["accuracy"]
        assert low < tally.compute_total() == 50 < high
        return high - low

    assert compute_width(1, np.arange(400)) == pytest.approx(2 * 1.96 * 50 / 400**0.5, rel=0.1)
    assert compute_width(10, np.repeat(np.arange(400), 10)) == compute_width(1, np.arange(400))
