"""`DatetimeSenses`: fit, predict, save and load."""

import copy
import dataclasses
import json
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from spherecluster.senses.config import Config
from spherecluster.senses.formats import review, storage
from spherecluster.senses.formats.render import Report
from spherecluster.senses.labels import LABELS, Labelled, Mention, parse_row
from spherecluster.senses.methods.classifier import ContextClassifier
from spherecluster.senses.parsing.phrases import (
    Phrase,
    is_scheduling,
    is_scheduling_phrase,
    split_phrases,
)
from spherecluster.senses.parsing.tokens import Span

if TYPE_CHECKING:
    from spherecluster.senses.methods.article import SenseClusters

Texts = Iterable[str]
Spans = Iterable[Iterable[Span]]
_BATCH_SIZE = 256  # Texts labelled at a time.


def _get_method_class(config: Config) -> "type[ContextClassifier] | type[SenseClusters]":
    if config.method == "default":
        return ContextClassifier
    from spherecluster.senses.methods.article import SenseClusters  # SciPy is slow to import.

    return SenseClusters


def _split_texts(texts: Texts, spans: Spans | None) -> Iterator[tuple[str, list[Phrase]]]:
    texts = [texts] if isinstance(texts, str) else texts
    pairs = ((text, None) for text in texts) if spans is None else zip(texts, spans, strict=True)
    for text, text_spans in pairs:
        if not isinstance(text, str):
            raise TypeError(f"a text must be a string; got {type(text).__name__}")
        yield text, split_phrases(text, text_spans)


def _parse_labelled_rows(rows: Iterable[Mapping[str, Any]]) -> tuple[list[Phrase], list[int]]:
    phrases, labels = [], []
    for number, row in enumerate(rows, 1):
        try:
            text, mentions = parse_row(row)
            phrases += split_phrases(text, [(mention.start, mention.end) for mention in mentions])
        except ValueError as error:
            raise ValueError(f"labelled row {number}: {error}") from None
        labels += [LABELS.index(mention.label) for mention in mentions]
    return phrases, labels


def _compute_checksum(state: dict[str, Any], arrays: dict[str, np.ndarray]) -> str:
    checksum = zlib.crc32(json.dumps(state).encode())
    for array in arrays.values():
        checksum = zlib.crc32(array.tobytes(), checksum)
    return f"{checksum:08x}"


class DatetimeSenses:
    """Labels each datetime in English text as admissible, inadmissible or other.

    Args:
        keep: A filter: `fit` learns from the sentences for which it returns true.
        **settings: Fields of `Config`.
    """

    def __init__(self, *, keep: Callable[[str], bool] = is_scheduling, **settings: Any) -> None:
        self.config = Config(**settings)
        self.keep = keep
        self.marks: dict[int, str] = {}  # Labels given to whole senses in a review.
        self._identity = ""  # A checksum that ties a review file to this fit.
        self._fitted: ContextClassifier | SenseClusters | None = None

    @property
    def _model(self) -> "ContextClassifier | SenseClusters":
        if self._fitted is None:
            raise RuntimeError("the model is not fitted: call fit, or use DatetimeSenses.load")
        return self._fitted

    @property
    def n_senses(self) -> int:
        return self._model.n_senses

    def fit(
        self,
        sentences: Texts,
        labelled: Iterable[Mapping[str, Any]] | None = None,
        *,
        spans: Spans | None = None,
    ) -> Self:
        """Fits the model, and discards any marks.

        Args:
            sentences: Unlabelled sentences or whole messages.
            labelled: Rows of `{"text", "mentions": [{"start", "end", "label"}]}`.
            spans: The (start, end) pairs of each text's datetimes. If None, the finder locates
                them.

        Returns:
            This model.
        """
        labelled_phrases, labels = _parse_labelled_rows(labelled or ())
        corpus = (
            phrase
            for text, phrases in _split_texts(sentences, spans)
            for phrase in phrases
            if self._is_kept(text, phrase)
        )
        fitted = _get_method_class(self.config).fit(chain(labelled_phrases, corpus), self.config)
        self._identity = _compute_checksum(*fitted.get_state())
        self._fitted = fitted.fit_labels(labelled_phrases, labels) if labels else fitted
        self.marks = {}
        return self

    def taught(self, labelled: Iterable[Mapping[str, Any]]) -> Self:
        """Fits a copy to more labelled rows, without the corpus.

        Args:
            labelled: Rows in the format that `fit` takes.

        Returns:
            The copy. This model is unchanged.
        """
        labelled_phrases, labels = _parse_labelled_rows(labelled)
        model = copy.copy(self)
        model._fitted = self._model.fit_labels(labelled_phrases, labels) if labels else self._model
        model.marks = dict(self.marks)
        return model

    def _is_kept(self, text: str, phrase: Phrase) -> bool:
        if self.keep is is_scheduling:  # Avoids parsing the sentence again.
            return is_scheduling_phrase(phrase)
        return self.keep(text[slice(*phrase.span)])

    def predict(self, text: str, spans: Iterable[Span] | None = None) -> list[Mention]:
        """Labels the datetimes of one text.

        Args:
            text: English text.
            spans: The (start, end) pairs of its datetimes. If None, the finder locates them.

        Returns:
            The mentions, in text order.
        """
        return next(self.label([text], None if spans is None else [spans])).mentions

    def label(
        self, texts: Texts, spans: Spans | None = None, batch_size: int = _BATCH_SIZE
    ) -> Iterator[Labelled]:
        """Labels many texts lazily, and faster than `predict`.

        Args:
            texts: English texts.
            spans: The (start, end) pairs of each text's datetimes. If None, the finder locates
                them.
            batch_size: The number of texts that are read before their results are yielded.

        Returns:
            An iterator over each text with its mentions.
        """
        for batch, phrases in self._iterate_batches(texts, spans, batch_size):
            predictions = zip(*self._predict_labels(phrases), strict=True)
            for text, text_phrases in batch:
                slots = [slot for phrase in text_phrases for slot in phrase.slots]
                yield Labelled(text, [Mention(*slot.span, *next(predictions)) for slot in slots])

    def _iterate_batches(
        self, texts: Texts, spans: Spans | None, batch_size: int
    ) -> Iterator[tuple[list[tuple[str, list[Phrase]]], list[Phrase]]]:
        self._model  # noqa: B018 (an unfitted model is an error even if there are no datetimes)
        pending = _split_texts(texts, spans)
        while batch := list(islice(pending, batch_size)):
            yield (
                batch,
                [phrase for _, text_phrases in batch for phrase in text_phrases if phrase.slots],
            )

    def _predict_labels(self, phrases: Sequence[Phrase]) -> tuple[list[str], list[float]]:
        if not phrases:
            return [], []
        probabilities = self._model.predict_probabilities(phrases)
        labels = [LABELS[i] for i in probabilities.argmax(axis=1).tolist()]
        confidences = [round(p, 4) for p in probabilities.max(axis=1).tolist()]
        if self.marks:
            for i, sense in enumerate(self._model.predict_senses(phrases).tolist()):
                if sense in self.marks:
                    labels[i], confidences[i] = self.marks[sense], 1.0
        return labels, confidences

    def report(self, texts: Texts, spans: Spans | None = None) -> Report:
        """Labels texts for display.

        Args:
            texts: English texts.
            spans: As for `label`.

        Returns:
            A report for `print`, a notebook cell or an HTML file.
        """
        return Report(list(self.label(texts, spans)))

    def describe_senses(self, texts: Texts) -> list[review.Sense]:
        """Summarises the senses that occur in a corpus.

        Args:
            texts: The corpus.

        Returns:
            The senses with their top words and examples, the most often inadmissible first.
        """

        def iterate_occurrences() -> Iterator[review.Occurrence]:
            for batch, phrases in self._iterate_batches(texts, None, _BATCH_SIZE):
                if phrases:
                    slots = [
                        (text, phrase, slot)
                        for text, text_phrases in batch
                        for phrase in text_phrases
                        for slot in phrase.slots
                    ]
                    senses = self._model.predict_senses(phrases).tolist()
                    predictions = zip(senses, *self._predict_labels(phrases), strict=True)
                    for slot, prediction in zip(slots, predictions, strict=True):
                        yield review.Occurrence(*slot, *prediction)

        return review.summarize_senses(iterate_occurrences())

    def write_review(self, texts: Texts, path: str | os.PathLike[str]) -> None:
        """Writes a file in which to mark the senses, for `apply_review`.

        Args:
            texts: The corpus that supplies words and examples.
            path: The destination, which must not exist.
        """
        content = review.format_review(self.describe_senses(texts), self.marks, self._identity)
        with Path(path).open("x", encoding="utf-8") as file:
            file.write(content)

    def apply_review(self, path: str | os.PathLike[str]) -> Self:
        """Makes each marked sense's mark the label of all of its datetimes.

        Args:
            path: An edited file from this model's `write_review`.

        Returns:
            This model.
        """
        marks = self.marks | review.read_review(Path(path), self._identity, self.n_senses)
        self.marks = {sense: label for sense, label in marks.items() if label}
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model atomically.

        Args:
            path: The destination.
        """
        state, arrays = self._model.get_state()
        header = {
            "config": dataclasses.asdict(self.config),
            "identity": self._identity,
            "marks": self.marks,
            "state": state,
        }
        storage.write_model(Path(path), header, arrays)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Reads a model.

        Args:
            path: A file that `save` wrote.

        Returns:
            The model.
        """
        header, arrays = storage.read_model(Path(path))
        try:
            model = cls(**header["config"])
            model._fitted = _get_method_class(model.config).restore_state(
                header["state"], arrays, model.config
            )
            model._identity = header["identity"]
            model.marks = {int(sense): label for sense, label in header["marks"].items()}
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is damaged: {error}") from error
        return model
