"""The settings of a model."""

import dataclasses
from collections.abc import Mapping, Sequence

from spherecluster.senses.labels import ADMISSIBLE, INADMISSIBLE

CHOICES = {
    "method": ("default", "article"),
    "vectors": ("sppmi", "lsa", "svd"),
    "clustering": ("vmf", "kmeans"),
}


@dataclasses.dataclass(frozen=True)
class Config:
    """The settings of `DatetimeSenses`. The fields from `vectors` on apply to method="article"."""

    method: str = "default"
    # Words or phrases that mark a label, added to the lexicon: {"inadmissible": ["on call"]}.
    seeds: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    random_state: int = 0

    vectors: str = "sppmi"  # "lsa" is tf-idf with LSA, and "svd" is SPPMI factorised by SVD.
    clustering: str = "vmf"
    n_senses: int = 200
    window: int = 5
    vocabulary_size: int = 8000
    shift: float = 1.5  # The k of SPPMI.
    dimensions: int = 100  # The vector size for "lsa" and "svd".
    max_contexts: int = 6000  # The size of the random sample of contexts that is clustered.

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise ValueError(f"{name} must be one of {', '.join(choices)}; got {value!r}")
        for name in "n_senses", "window", "vocabulary_size", "shift", "dimensions", "max_contexts":
            if not (value := getattr(self, name)) >= 1:
                raise ValueError(f"{name} must be at least 1; got {value!r}")
        for label, seeds in self.seeds.items():
            if label not in (ADMISSIBLE, INADMISSIBLE):
                raise ValueError(
                    f"a seeds key must be {ADMISSIBLE} or {INADMISSIBLE}; got {label!r}"
                )
            if isinstance(seeds, str) or not all(map(str.strip, seeds)):
                raise ValueError(f"seeds[{label!r}] must be a list of words; got {seeds!r}")
        object.__setattr__(self, "seeds", {label: [*words] for label, words in self.seeds.items()})
