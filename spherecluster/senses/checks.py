"""The article's two sanity checks on its context vectors."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from spherecluster.senses.config import Config
from spherecluster.senses.formats.render import colorize_text, escape_controls, render_mentions
from spherecluster.senses.labels import ADMISSIBLE, INADMISSIBLE, Labelled, Mention
from spherecluster.senses.parsing.phrases import is_scheduling_phrase, split_phrases
from spherecluster.senses.parsing.tokens import Span, tokenize_text

_NEAREST_FRACTION = 0.02  # The fraction of two-datetime phrases, nearest first, that is compared.


class Match(NamedTuple):
    """A sentence, and the cosine between one datetime's context and a word or another context."""

    text: str
    nearest: Span
    other: Span | None
    cosine: float

    def render_text(self, use_color: bool = False) -> str:
        """Renders the match as plain text.

        Args:
            use_color: Whether to colour `nearest` red and `other` green.

        Returns:
            The cosine, then the sentence with `[nearest]` and `{other}` in brackets.
        """
        mentions = [Mention(*self.nearest, INADMISSIBLE, 1.0)]
        mentions += [Mention(*self.other, ADMISSIBLE, 1.0)] if self.other else []
        marked = render_mentions(
            Labelled(self.text, sorted(mentions)),
            escape_controls,
            lambda text, mention: colorize_text(
                f"[{text}]" if mention.label == INADMISSIBLE else f"{{{text}}}",
                mention.label,
                use_color,
            ),
        )
        return f"{self.cosine:.2f}  {marked}"


class _ContextIndex:
    def __init__(self, texts: Iterable[str], word: str, config: Config) -> None:
        from spherecluster.senses.methods.vectors import ContextSpace  # SciPy is slow to import.

        phrases = [
            (text, phrase)
            for text in texts
            for phrase in split_phrases(text)
            if is_scheduling_phrase(phrase)
        ]
        self.space = ContextSpace.fit([phrase for _, phrase in phrases], config)
        self.vector = self.space.get_word_vector(" ".join(tokenize_text(word).words))
        self.sentences = {
            text[slice(*phrase.span)]: phrase for text, phrase in phrases if phrase.slots
        }

    def build_windows(
        self, datetime_count: int | None = None
    ) -> tuple[Any, list[tuple[str, Span]]]:
        """Returns the windows of the distinct sentences, and each window's sentence and span."""
        selected = {
            text: phrase
            for text, phrase in self.sentences.items()
            if datetime_count in (None, len(phrase.slots))
        }
        spans = [
            (text, (slot.span[0] - phrase.span[0], slot.span[1] - phrase.span[0]))
            for text, phrase in selected.items()
            for slot in phrase.slots
        ]
        return self.space.build_windows(selected.values()), spans


def nearest_datetimes(
    texts: Iterable[str], word: str = "unavailable", n: int = 10, **settings: Any
) -> list[Match]:
    """Finds the datetimes whose contexts are nearest to a word.

    Args:
        texts: The corpus.
        word: A word of the corpus.
        n: The maximum number of matches.
        **settings: Fields of `Config`, such as `vectors="lsa"`.

    Returns:
        The matches, in descending order of the cosine to `word`.
    """
    index = _ContextIndex(texts, word, Config(**settings))
    windows, spans = index.build_windows()
    cosines = index.space.compute_similarities(windows, index.vector)
    order = np.argsort(-cosines, kind="stable")[:n]
    return [Match(spans[i][0], spans[i][1], None, float(cosines[i])) for i in order]


def contrasting_datetimes(
    texts: Iterable[str], word: str = "unavailable", n: int = 10, **settings: Any
) -> list[Match]:
    """Finds sentences with two datetimes, of which one is near a word and the other is dissimilar.

    Args:
        texts: The corpus.
        word: A word of the corpus.
        n: The maximum number of matches.
        **settings: Fields of `Config`.

    Returns:
        The matches, in ascending order of the cosine between their two contexts.
    """
    index = _ContextIndex(texts, word, Config(**settings))
    windows, spans = index.build_windows(datetime_count=2)
    if not spans:
        return []
    word_cosines = index.space.compute_similarities(windows, index.vector).reshape(-1, 2)
    order = np.argsort(-word_cosines.max(axis=1), kind="stable")
    matches = []
    for pair in order[: max(n, int(_NEAREST_FRACTION * len(order)))]:
        first, second = index.space.compute_contexts(windows[2 * pair : 2 * pair + 2])
        nearer_index = 2 * pair + word_cosines[pair].argmax()
        text, span = spans[nearer_index]
        matches.append(Match(text, span, spans[nearer_index ^ 1][1], float(first @ second)))
    return sorted(matches, key=lambda match: match.cosine)[:n]
