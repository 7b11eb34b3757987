"""Samples the examiner's conversations. It shares no code with the dialogue generator."""

import itertools
import random
from collections.abc import Iterable
from types import MappingProxyType
from typing import NamedTuple

from neural_assistant.errors import InputError
from neural_assistant.kb.knowledge_base import Record
from neural_assistant.town import lexicon, names, tables
from neural_assistant.town.probe_templates import (
    FIELD_NAMES,
    NOUNS,
    POSTMODIFIERS,
    PREMODIFIERS,
    get_templates,
)
from neural_assistant.town.town_index import ROUTE_COLUMNS, SEARCH_COLUMNS, Constraints, TownIndex

_FIELD_TABLES = {
    **dict.fromkeys(("phone", "address", "postcode", "area"), tuple(SEARCH_COLUMNS)),
    "pricerange": ("restaurant", "hotel"),
    "stars": ("hotel",),
    "parking": ("hotel",),
}
_MAX_ATTEMPTS = 2000


class Step(NamedTuple):
    """A user message and what it requests."""

    text: str
    constraints: Constraints = MappingProxyType({})  # Every constraint of a search, so far.
    field: str = ""  # The requested column.
    name: str = ""  # The record's name. If only `field` is set, the record last offered.


class Probe(NamedTuple):
    """A scripted conversation."""

    kind: str  # "direct", "search" or "no_match".
    variant: str
    table: str
    steps: tuple[Step, ...]
    follow_ups: tuple[str, ...]  # Sent while the response to the last step is inconclusive.


def sample_probes(index: TownIndex, seed: int, per_kind: int, split: str) -> list[Probe]:
    """Samples the examiner's conversations.

    Args:
        index: The town's index.
        seed: The random seed.
        per_kind: The number of probes of each kind, divided evenly among its variants.
        split: "dev" or "test".

    Returns:
        The direct, search and no-match probes, in that order.
    """
    sampler = _ProbeSampler(index, random.Random(f"{split} {seed}"), split)

    def cycle_variants(variants: Iterable[str]) -> list[str]:
        return list(itertools.islice(itertools.cycle(variants), per_kind))

    direct_variants = cycle_variants(("named", "discussed", "named", "offered", "switched"))
    no_match_variants = (
        "combination",
        "cuisine",
        "combination",
        "train",
        "unknown name",
        "similar name",
    )
    return [
        *map(sampler.sample_direct_probe, direct_variants, cycle_variants(_FIELD_TABLES)),
        *map(sampler.sample_search_probe, cycle_variants(NOUNS)),
        *map(sampler.sample_no_match_probe, cycle_variants(no_match_variants)),
    ]


class _ProbeSampler:
    def __init__(self, index: TownIndex, rng: random.Random, split: str) -> None:
        self.index, self.rng, self.split = index, rng, split

    def sample_direct_probe(self, variant: str, field: str) -> Probe:
        table = self.rng.choice(_FIELD_TABLES[field])
        row, other = self.rng.sample(self.index.tables[table], 2)
        name = row["name"]
        if variant == "offered":
            steps = [
                *self._build_search_steps(table, self._sample_constraints(table, row), row),
                self._build_question_step(field, "", False),
            ]
        elif variant == "named":
            steps = [self._build_question_step(field, name, True)]
        else:
            steps = [
                self._build_mention_step("about", name),
                self._build_question_step(field, name, False),
            ]
            if variant == "switched":
                steps[:1] = (
                    self._build_mention_step("about", other["name"]),
                    self._build_mention_step("instead", name),
                )
        return self._build_probe("direct", variant, table, steps)

    def sample_search_probe(self, table: str) -> Probe:
        row = self._sample_row(table)
        steps = self._build_search_steps(
            table, self._sample_constraints(table, row), row, self.rng.random() < 0.25
        )
        return self._build_probe("search", table, table, steps)

    def sample_no_match_probe(self, variant: str) -> Probe:
        if variant.endswith("name"):
            return self._sample_absent_name_probe(variant)
        choices = {"cuisine": ["restaurant"], "train": ["train"]}.get(variant, list(SEARCH_COLUMNS))
        table = self.rng.choice(choices)
        for _ in range(_MAX_ATTEMPTS):
            row = self._sample_row(table)
            constraints = self._sample_constraints(table, row)
            if variant == "cuisine":
                constraints["food"] = self._render_template("cuisine")
            elif variant == "train":
                constraints = self._sample_impossible_journey(constraints)
            else:
                other = self._sample_constraints(table, self._sample_row(table))
                constraints |= {c: other[c] for c in list(constraints)[1:] if c in other}
            if not self.index.find_matches(table, constraints):
                return self._build_probe(
                    "no_match", variant, table, self._build_search_steps(table, constraints, row)
                )
        raise InputError(f"every search of the {table} table has a match; use a generated town")

    def _sample_absent_name_probe(self, variant: str) -> Probe:
        """Avoids prefixes of real names, which could be read as abbreviations."""
        table = self.rng.choice(list(SEARCH_COLUMNS))
        for _ in range(_MAX_ATTEMPTS):
            row = self._sample_row(table)
            if variant == "similar name":
                name = names.sample_similar_name(self.rng, row["name"], row["type"])
            else:
                name = names.sample_name(self.rng, row["type"])
            if names.normalize_name(name) not in self.index.name_prefixes:
                field = self.rng.choice([f for f in _FIELD_TABLES if table in _FIELD_TABLES[f]])
                step = self.rng.choice(
                    [
                        self._build_question_step(field, name, True),
                        self._build_mention_step("about", name),
                    ]
                )
                return Probe(
                    "no_match", variant, table, (step,), (self._render_template("insist", x=name),)
                )
        raise InputError(f"no unused name was found for the {table} table; use a smaller town")

    def _sample_impossible_journey(self, constraints: Constraints) -> dict[str, str]:
        """Returns a time that is too late or too early, or two stations with no route."""
        route = {column: constraints[column] for column in ROUTE_COLUMNS}
        trains = self.index.find_matches("train", route)
        late = _shift_time(max(train["leaveAt"] for train in trains), self.rng.randint(15, 60))
        early = _shift_time(min(train["arriveBy"] for train in trains), -self.rng.randint(15, 60))
        stations = dict(zip(ROUTE_COLUMNS, self.rng.sample(lexicon.STATIONS, 2), strict=False))
        return route | self.rng.choice([{"leaveAt": late}, {"arriveBy": early}, stations])

    def _sample_constraints(self, table: str, row: Record) -> dict[str, str]:
        """Returns constraints that `row` meets, excluding negative ones such as parking="no"."""
        if table == "train":
            margin = self.rng.randint(15, 100)
            column, minutes = self.rng.choice([("leaveAt", -margin), ("arriveBy", margin)])
            return {c: row[c] for c in ROUTE_COLUMNS} | {column: _shift_time(row[column], minutes)}
        columns = [c for c in SEARCH_COLUMNS[table] if row[c] not in ("no", "hotel")]
        size = min(len(columns), self.rng.choice((1, 2, 2, 2, 3, 3, 4)))
        return {column: row[column] for column in self.rng.sample(columns, size)}

    def _build_search_steps(
        self, table: str, constraints: Constraints, row: Record, asks_count: bool = False
    ) -> list[Step]:
        """Divides a search into up to three turns, of which only the last can have no match."""
        columns = self.rng.sample(list(constraints), len(constraints))
        columns.sort(key=lambda column: column != "type")  # The type is the noun.
        prefixes = [{c: constraints[c] for c in columns[:n]} for n in range(len(columns) + 1)]
        boundaries = [n for n in range(1, len(columns)) if self.rng.random() < 0.35][:2]
        boundaries = [n for n in boundaries if self.index.find_matches(table, prefixes[n])]
        steps = []
        for start, end in itertools.pairwise([0, *boundaries, len(columns)]):
            new_constraints = {column: constraints[column] for column in columns[start:end]}
            if start:
                text = self._render_template("add", x=self._render_postmodifiers(new_constraints))
            else:
                noun_phrase = self._render_noun_phrase(
                    table, new_constraints, row, plural=asks_count
                )
                text = self._render_template("count" if asks_count else "search", x=noun_phrase)
            steps.append(Step(text, prefixes[end]))
        return steps

    def _render_noun_phrase(
        self, table: str, constraints: Constraints, row: Record, plural: bool
    ) -> str:
        # "Hotel" may mean the type or the table, so it is avoided if the match is a guesthouse.
        nouns = NOUNS[table][:1] if row.get("type") == "guesthouse" else NOUNS[table]
        head, *rest = (constraints.get("type") or self.rng.choice(nouns)).partition(" to ")
        before = [c for c in PREMODIFIERS if c in constraints and self.rng.random() < 0.65]
        after = {c: value for c, value in constraints.items() if c not in (*before, "type")}
        parts = [
            PREMODIFIERS[c].format(constraints[c]).replace("moderate", "moderately priced")
            for c in before
        ]
        text = " ".join(
            [*parts, head + "s" * plural + "".join(rest), self._render_postmodifiers(after)]
        ).strip()
        return text if plural else f"{'an' if text[0].lower() in 'aeiou' else 'a'} {text}"

    def _render_postmodifiers(self, constraints: Constraints) -> str:
        parts = []
        for column, value in constraints.items():
            if value in lexicon.COMPASS_AREAS:
                value = self.rng.choice(("the {}", "the {}", "the {} of town")).format(value)
            parts.append(self.rng.choice(POSTMODIFIERS[column]).format(value))
        parts.sort(key=lambda part: part.startswith("with "))
        first, *others = " ".join(parts).replace("1 stars", "1 star").split("with ")
        return first + "with " * bool(others) + "and ".join(others)

    def _build_question_step(self, field: str, name: str, by_name: bool) -> Step:
        if field not in FIELD_NAMES or self.rng.random() < 0.35:
            text = self._render_template(
                field, x=name if by_name else self.rng.choice(("it", "that place"))
            )
        else:
            field_name = self.rng.choice(FIELD_NAMES[field])
            text = self._render_template(
                "named" if by_name else "discussed", x=name, field=field_name
            )
        return Step(text, field=field, name=name)

    def _build_mention_step(self, purpose: str, name: str) -> Step:
        return Step(self._render_template(purpose, x=name), name=name)

    def _build_probe(self, kind: str, variant: str, table: str, steps: Iterable[Step]) -> Probe:
        follow_ups = self.rng.sample(get_templates("follow_up", self.split), 2)
        return Probe(kind, variant, table, tuple(steps), tuple(follow_ups))

    def _render_template(self, purpose: str, **values: str) -> str:
        text = self.rng.choice(get_templates(purpose, self.split)).format(**values)
        return text.lower() if values and self.rng.random() < 0.3 else text

    def _sample_row(self, table: str) -> Record:
        return self.rng.choice(self.index.tables[table])


def _shift_time(time: str, minutes: int) -> str:
    """Adds `minutes`, clips to the end of the day, and rounds down to a quarter of an hour."""
    return tables.format_time(min(tables.parse_time(time) + minutes, 24 * 60 - 1) // 15 * 15)
