"""The attention weights of a reply, and their plot."""

import textwrap
from typing import TYPE_CHECKING, NamedTuple

from neural_assistant.dialogue.text import sanitize_line

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_TOKEN_COUNT, _MAX_LABEL_LENGTH = 70, 48


class AttentionMap(NamedTuple):
    """docs/chat.md defines the weights for each model."""

    response: str
    history: list[tuple[str, float]]  # Each token, in order.
    kb: list[tuple[str, float]]  # The top triples or records, in descending order of weight.

    def draw(self) -> "Figure":
        """Returns bar charts of the history's weights and the KB's."""
        from matplotlib.figure import Figure

        figure = Figure(figsize=(11, 6), layout="constrained")
        # Matplotlib's own wrapping would read the text between two dollar signs as a formula.
        figure.suptitle(textwrap.fill(sanitize_line(self.response), 100), parse_math=False)
        history_axes, kb_axes = figure.subplots(2, 1, height_ratios=(1, 1.2))
        tokens, weights = _split_labels_and_weights(self.history[-_MAX_TOKEN_COUNT:])
        history_axes.bar(range(len(tokens)), weights)
        history_axes.set_xticks(
            range(len(tokens)), tokens, rotation=90, fontsize=8, parse_math=False
        )
        history_axes.set(ylabel="History")
        names, weights = _split_labels_and_weights(self.kb)
        kb_axes.barh(range(len(names)), weights, color="tab:orange")
        kb_axes.set_yticks(range(len(names)), names, fontsize=8, parse_math=False)
        kb_axes.set(xlabel="Weight", ylabel="KB")
        kb_axes.invert_yaxis()
        return figure


def _split_labels_and_weights(pairs: list[tuple[str, float]]) -> tuple[list[str], list[float]]:
    return [sanitize_line(text)[:_MAX_LABEL_LENGTH] for text, _ in pairs], [w for _, w in pairs]
