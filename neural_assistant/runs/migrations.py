"""Converts the stored arrays of earlier formats to the current one. Files are never rewritten.

Arrays are keyed by attribute path, as in `decoder.0.attention.query.kernel`. The optimizer's state
has the same paths after a prefix. A resumed run can hold checkpoints of several formats.
"""

import re
from collections.abc import Mapping

import numpy as np

FORMAT_VERSION = 2

# The grounded network's attributes that format 2 renamed.
_FORMAT_1_NAMES = {
    "query.wish": "query.flag_projection",
    "query.taste": "query.preference_projection",
    "query.echo": "query.agreement_projection",
    "query.topic": "query.table_projection",
    "query.mention": "query.mention_projection",
    "query.role": "query.predicate_projection",
    "query.key": "query.constraint_key_projection",
    "query.turn": "query.turn_projection",
    "query.word": "query.adjustment_projection",
    "query.relevance": "query.relevance_projection",
    "query.nearness": "query.distance_projection",
    "query.read": "query.result_projection",
    "query.test_embedding": "query.comparison_embedding",
    "label": "label_projection",
    "label_mix": "label_feed_forward",
    "column": "column_projection",
}
_FORMAT_1_PATTERN = re.compile(rf"(?<![^.])(?:{'|'.join(map(re.escape, _FORMAT_1_NAMES))})(?![^.])")
# Only a grounded network of format 1 has this. A user's network may reuse a name such as `label`.
_FORMAT_1_MARKER = "query.wish.kernel"


def migrate_arrays(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Returns the weights or optimizer state of any format under the current format's keys."""
    if not any(key.endswith(_FORMAT_1_MARKER) for key in arrays):
        return dict(arrays)
    return {
        _FORMAT_1_PATTERN.sub(lambda match: _FORMAT_1_NAMES[match[0]], key): array
        for key, array in arrays.items()
    }
