import math
from collections import Counter

import numpy as np
import pytest

from spherecluster.senses import (
    Config,
    DatetimeSenses,
    generate_corpus,
)
from spherecluster.senses.methods.vectors import ContextSpace
from spherecluster.senses.parsing.phrases import DATETIME, split_phrases


def test_vectors_match_a_reference_implementation(sentences):
    phrases = [phrase for text in sentences[:80] for phrase in split_phrases(text)]
    space = ContextSpace.fit(phrases, Config(vocabulary_size=40))
    index = space.index
    assert len(index) == 40

    documents = [[word for word in phrase.words if word[-1].isalnum()] for phrase in phrases]
    windows = [
        (
            word,
            [
                neighbor
                for neighbor in words[max(i - 5, 0) : i] + words[i + 1 : i + 6]
                if neighbor in index
            ],
        )
        for words in documents
        for i, word in enumerate(words)
        if word in index
    ]
    pairs = Counter((word, neighbor) for word, context in windows for neighbor in context)
    word_counts = Counter(word for word, _ in pairs.elements())
    vectors = np.zeros((40, 40))
    for (word, neighbor), n in pairs.items():
        pmi = math.log(n * pairs.total() / (word_counts[word] * word_counts[neighbor]))
        vectors[index[word], index[neighbor]] = max(pmi - math.log(1.5), 0)
    np.testing.assert_allclose(space.word_vectors.toarray(), vectors, atol=1e-5)

    idf = {
        word: math.log((len(documents) + 1) / sum(word in d for d in documents)) for word in index
    }
    contexts = np.array(
        [
            sum((idf[neighbor] * vectors[index[neighbor]] for neighbor in context), np.zeros(40))
            for word, context in windows
            if word == DATETIME
        ]
    )
    contexts /= np.maximum(np.linalg.norm(contexts, axis=1, keepdims=True), 1e-12)
    np.testing.assert_allclose(
        space.compute_contexts(space.build_windows(phrases)), contexts, atol=1e-5
    )


def compute_accuracy(model):
    rows = generate_corpus(200, random_state=1)
    predictions = model.label(
        [row["text"] for row in rows],
        [[(mention["start"], mention["end"]) for mention in row["mentions"]] for row in rows],
    )
    return np.mean(
        [
            predicted.label == expected["label"]
            for row, labelled in zip(rows, predictions, strict=True)
            for predicted, expected in zip(labelled.mentions, row["mentions"], strict=True)
            if expected["label"] != "other"
        ]
    )


def test_seeds_label_the_senses_and_labels_improve_them(article):
    assert 0.65 < compute_accuracy(article) < compute_accuracy(article.taught(generate_corpus(300)))


@pytest.mark.parametrize("vectors", ["lsa", "svd"])
def test_alternative_vectors_separate_the_synthetic_senses(sentences, vectors):
    settings = {"vectors": vectors, "clustering": "kmeans", "n_senses": 60, "dimensions": 30}
    model = DatetimeSenses(method="article", **settings).fit(sentences, generate_corpus(300))
    assert compute_accuracy(model) > 0.7


def test_few_contexts_give_fewer_senses(article):
    assert 1 < article.n_senses < article.config.n_senses
    assert DatetimeSenses(method="article").fit(["Out Friday.", "Free Monday."]).n_senses == 1
