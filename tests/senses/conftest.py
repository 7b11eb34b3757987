import pytest

from spherecluster.senses import DatetimeSenses, generate_corpus


@pytest.fixture(scope="session")
def sentences():
    return [row["text"] for row in generate_corpus(600)]


@pytest.fixture(scope="session")
def model(sentences):
    """The default method without labels. Tests must copy it before changing it."""
    return DatetimeSenses().fit(sentences)


@pytest.fixture(scope="session")
def article(sentences):
    return DatetimeSenses(method="article").fit(sentences)
