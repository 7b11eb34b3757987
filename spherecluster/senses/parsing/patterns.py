"""Regular expressions over words.

A pattern is a regular expression whose atoms are words, not characters: `the NTH (of MONTH)?`.
A name in capitals is a class of words or an earlier rule, and a word in quotes is punctuation.
`_` is any word that the grammar does not name. Each word is encoded as one character, so `re` does
the matching and offsets count words.
"""

import re
from collections import defaultdict
from collections.abc import Mapping

_ATOM = re.compile(r"'(\S+?)'|(<\w+>|[A-Za-z]\w*)|\s+")
_FIRST_CODE = 0x80  # Above every metacharacter of `re`.
UNKNOWN = "_"


class Grammar:
    """Word classes, and rules that refer to classes and to earlier rules.

    Args:
        classes: The whitespace-separated words of each class, by name.
        rules: The pattern of each rule, by name.
    """

    def __init__(self, classes: Mapping[str, str], rules: Mapping[str, str]) -> None:
        groups = {name: words.split() for name, words in classes.items()}
        for rule in rules.values():
            for quoted, bare in _ATOM.findall(rule):
                if quoted or bare.islower():
                    groups[quoted or bare] = [quoted or bare]

        # Words that no rule distinguishes share a code, which keeps the expressions small.
        memberships = defaultdict(list)
        for name, words in groups.items():
            for word in words:
                memberships[word].append(name)
        equivalence_classes: dict[tuple[str, ...], int] = {}
        self.codes = {
            word: chr(
                _FIRST_CODE + equivalence_classes.setdefault(tuple(names), len(equivalence_classes))
            )
            for word, names in memberships.items()
        }

        self._code_sets = {
            name: "".join(sorted({self.codes[word] for word in words}))
            for name, words in groups.items()
        }
        self._expansions = {name: f"[{codes}]" for name, codes in self._code_sets.items()}
        for name, rule in rules.items():
            self._expansions[name] = f"(?:{self._expand_rule(rule)})"

    def _expand_rule(self, rule: str) -> str:
        def expand_atom(match: re.Match[str]) -> str:
            name = match[1] or match[2]
            return self._expansions[name] if name else ""

        return re.sub(r"\((?!\?)", "(?:", _ATOM.sub(expand_atom, rule))

    def compile_pattern(self, name: str) -> re.Pattern[str]:
        """Compiles a class or rule.

        Args:
            name: A key of `classes` or `rules`.

        Returns:
            A regular expression over the one-character word codes in `codes`.
        """
        return re.compile(self._expansions[name])
