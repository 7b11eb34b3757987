"""Datetime senses: which of the dates and times in a message work, and which do not."""

from spherecluster.senses.checks import Match, contrasting_datetimes, nearest_datetimes
from spherecluster.senses.config import Config
from spherecluster.senses.formats.corpus import read_corpus, read_labels
from spherecluster.senses.formats.render import Report
from spherecluster.senses.formats.review import Sense
from spherecluster.senses.labels import Labelled, Mention
from spherecluster.senses.model import DatetimeSenses
from spherecluster.senses.parsing.finder import find_datetimes
from spherecluster.senses.parsing.phrases import is_scheduling, split_sentences
from spherecluster.senses.synthetic import generate_corpus

__all__ = [
    "Config",
    "DatetimeSenses",
    "Labelled",
    "Match",
    "Mention",
    "Report",
    "Sense",
    "contrasting_datetimes",
    "find_datetimes",
    "generate_corpus",
    "is_scheduling",
    "nearest_datetimes",
    "read_corpus",
    "read_labels",
    "split_sentences",
]
