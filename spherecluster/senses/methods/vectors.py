"""The article's word and context vectors."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

import numpy as np
from jaxtyping import Float
from scipy import sparse

from spherecluster.senses.config import Config
from spherecluster.senses.labels import NO_DATETIMES_MESSAGE
from spherecluster.senses.parsing.phrases import DATETIME, Phrase

_BLOCK_SIZE = 1000  # Contexts that are converted to dense at a time.


def _encode_phrases(
    phrases: Iterable[Phrase], index: dict[str, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each word's vocabulary index, or -1 if it has none, and its phrase's index."""
    words = [[index.get(word, -1) for word in phrase.words if _is_word(word)] for phrase in phrases]
    word_ids = np.fromiter((i for phrase in words for i in phrase), np.int32)
    return word_ids, np.repeat(np.arange(len(words), dtype=np.int32), list(map(len, words)))


def _is_word(token: str) -> bool:
    return token[-1].isalnum()


def _iterate_neighbors(
    word_ids: np.ndarray, phrase_indices: np.ndarray, positions: np.ndarray, window: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields, for each offset, which `positions` have a known word there, and those words' ids."""
    for distance in (*range(-window, 0), *range(1, window + 1)):
        neighbors = (positions + distance).clip(0, len(word_ids) - 1)
        is_valid = (
            (neighbors == positions + distance)
            & (phrase_indices[neighbors] == phrase_indices[positions])
            & (word_ids[neighbors] >= 0)
        )
        yield np.flatnonzero(is_valid), word_ids[neighbors[is_valid]]


def _count_pairs(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape=shape)


def _compute_sppmi(counts: sparse.csr_array, shift: float) -> sparse.csr_array:
    """Returns max(PMI - log(shift), 0) for a co-occurrence matrix, as a sparse matrix."""
    pairs = counts.astype(np.float64).tocoo()
    expected = pairs.sum(axis=1)[pairs.row] * pairs.sum(axis=0)[pairs.col] / max(pairs.sum(), 1)
    pairs.data = np.maximum(np.log(pairs.data / expected / shift), 0)
    pairs.eliminate_zeros()
    return pairs.tocsr().astype(np.float32)


def _normalize_rows(rows: np.ndarray) -> np.ndarray:
    """Scales each row to length one in place; a row of zeros stays zero."""
    rows /= np.maximum(np.sqrt(np.einsum("nd,nd->n", rows, rows)), 1e-12)[:, None]
    return rows


@dataclasses.dataclass
class ContextSpace:
    """A context's vector is the idf-weighted mean of the vectors of the words in its window."""

    index: dict[str, int]
    idf: np.ndarray
    window: int
    word_vectors: sparse.csr_array | np.ndarray

    @classmethod
    def fit(cls, phrases: Sequence[Phrase], config: Config) -> Self:
        """Builds the vocabulary, the idf and the word vectors.

        Args:
            phrases: The corpus.
            config: Supplies `vectors`, `window`, `vocabulary_size`, `shift` and `dimensions`.

        Returns:
            The fitted space.
        """
        frequency = Counter(word for phrase in phrases for word in phrase.words)
        if not frequency.pop(DATETIME, 0):
            raise ValueError(NO_DATETIMES_MESSAGE)
        words_by_frequency = [word for word, _ in frequency.most_common() if _is_word(word)]
        index = {
            word: i
            for i, word in enumerate([DATETIME, *words_by_frequency][: config.vocabulary_size])
        }
        vocabulary_size = len(index)

        word_ids, phrase_indices = _encode_phrases(phrases, index)
        known_positions = np.flatnonzero(word_ids >= 0)
        occurrences = _count_pairs(
            phrase_indices[known_positions],
            word_ids[known_positions],
            (len(phrases), vocabulary_size),
        )
        idf = np.log(
            (len(phrases) + 1) / np.bincount(occurrences.indices, minlength=vocabulary_size)
        )
        space = cls(index, idf.astype(np.float32), config.window, np.empty(0))

        if config.vectors == "lsa":
            matrix = space.build_windows(phrases)
        else:
            counts = sparse.csr_array((vocabulary_size, vocabulary_size), dtype=np.float32)
            for pair_indices, words in _iterate_neighbors(
                word_ids, phrase_indices, known_positions, config.window
            ):
                counts += _count_pairs(
                    word_ids[known_positions[pair_indices]],
                    words,
                    (vocabulary_size, vocabulary_size),
                )
            matrix = _compute_sppmi(counts, config.shift)
        space.word_vectors = (
            matrix if config.vectors == "sppmi" else _factorize_matrix(matrix, config)
        )
        return space

    def build_windows(self, phrases: Iterable[Phrase]) -> sparse.csr_array:
        """Counts the words around each datetime.

        Args:
            phrases: Parsed sentences.

        Returns:
            A datetimes x vocabulary matrix of idf-weighted counts.
        """
        word_ids, phrase_indices = _encode_phrases(phrases, self.index)
        positions = np.flatnonzero(word_ids == self.index[DATETIME])
        rows, words = map(
            np.concatenate,
            zip(*_iterate_neighbors(word_ids, phrase_indices, positions, self.window), strict=True),
        )
        return sparse.csr_array(
            (self.idf[words], (rows, words)), shape=(len(positions), len(self.index))
        )

    def compute_contexts(self, windows: sparse.csr_array) -> Float[np.ndarray, "windows dim"]:
        """Computes context vectors.

        Args:
            windows: Rows from `build_windows`.

        Returns:
            A unit vector for each window, or zeros for a window with no known word.
        """
        vectors = np.empty((windows.shape[0], self.word_vectors.shape[1]), np.float32)
        for start in range(0, len(vectors), _BLOCK_SIZE):
            block = windows[start : start + _BLOCK_SIZE] @ self.word_vectors
            vectors[start : start + _BLOCK_SIZE] = (
                block.toarray() if sparse.issparse(block) else block
            )
        return _normalize_rows(vectors)

    def get_word_vector(self, word: str) -> Float[np.ndarray, " dim"]:
        """Looks up a word.

        Args:
            word: A lower-case word of the vocabulary.

        Returns:
            Its unit vector.
        """
        if word not in self.index:
            raise ValueError(
                f"word={word!r} is not among the corpus's {len(self.index)} most frequent words"
            )
        return self.compute_contexts(
            _count_pairs(np.zeros(1, int), np.array([self.index[word]]), (1, len(self.index)))
        )[0]

    def compute_similarities(
        self, windows: sparse.csr_array, vector: Float[np.ndarray, " dim"]
    ) -> Float[np.ndarray, " windows"]:
        """Compares contexts with a vector.

        Args:
            windows: Rows from `build_windows`.
            vector: A unit vector.

        Returns:
            The cosine between each window's context and `vector`.
        """
        starts = range(0, windows.shape[0], _BLOCK_SIZE)
        return np.concatenate(
            [self.compute_contexts(windows[i : i + _BLOCK_SIZE]) @ vector for i in starts]
        )


def _factorize_matrix(matrix: sparse.csr_array, config: Config) -> np.ndarray:
    """Returns dense word vectors from the truncated SVD of a matrix whose columns are words."""
    from sklearn.preprocessing import normalize
    from sklearn.utils.extmath import randomized_svd

    is_lsa = config.vectors == "lsa"
    _, singular_values, components = randomized_svd(
        normalize(matrix) if is_lsa else matrix, config.dimensions, random_state=config.random_state
    )
    # LSA uses the components; Levy and Goldberg split the singular values between the factors.
    return np.ascontiguousarray(
        components.T if is_lsa else components.T * np.sqrt(singular_values), np.float32
    )
