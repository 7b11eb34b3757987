import pytest

from spherecluster.senses import contrasting_datetimes, nearest_datetimes


def test_nearest_datetimes_are_sorted_by_cosine(sentences):
    matches = nearest_datetimes(sentences, "Unavailable", n=5)
    assert [match.cosine for match in matches] == sorted(
        (match.cosine for match in matches), reverse=True
    )
    assert all("unavailable" in match.text for match in matches)
    with pytest.raises(ValueError, match="'zebra' is not among"):
        nearest_datetimes(sentences, "zebra")


def test_contrasting_datetimes_identify_the_nearest_span():
    apart = "I am unavailable Monday and so we will all have to go and meet for lunch Friday."
    together = "Monday unavailable Friday."
    corpus = [together, apart, "Let us meet for lunch.", "I am unavailable and busy."]
    first, second = contrasting_datetimes(corpus)
    assert (first.text, second.text) == (apart, together)
    assert [apart[slice(*span)] for span in (first.nearest, first.other)] == ["Monday", "Friday"]
