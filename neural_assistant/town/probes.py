"""The examiner: it converses with an assistant about a town, and scores each response's text.

docs/town.md defines the metrics.
"""

import collections
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import NamedTuple

from neural_assistant.dialogue.text import tokenize_words
from neural_assistant.errors import InputError
from neural_assistant.kb.knowledge_base import KnowledgeBase, Record
from neural_assistant.town import names, questions
from neural_assistant.town.questions import Probe, Step
from neural_assistant.town.response_parser import (
    FORMAT_PATTERNS,
    VALUE_PATTERNS,
    ParsedResponse,
    extract_parking_answers,
    extract_values,
)
from neural_assistant.town.town_index import (
    Constraints,
    TownIndex,
    find_violated_constraints,
    get_record_name,
)

BatchResponder = Callable[[Sequence[Sequence[str]]], Sequence[str]]
METRICS = ("direct", "recommended", "no_match", "counts", "offered", "match_admitted")


class Failure(NamedTuple):
    """A wrong response, with the metric that it counts against and the reason."""

    figure: str
    history: tuple[str, ...]
    response: str
    why: str


class Report(NamedTuple):
    """Percentages keyed by "metric" and "metric/subset"; the suffix "_n" gives a denominator."""

    metrics: dict[str, float]
    failures: list[Failure]


def examine(
    respond: BatchResponder,
    kb: KnowledgeBase,
    seed: int = 0,
    per_kind: int = 200,
    split: str = "dev",
) -> Report:
    """Runs 3 x `per_kind` conversations, with one call to `respond` for each round of turns.

    Args:
        respond: Maps a batch of histories to a response for each.
        kb: A town from `tables.generate_town`.
        seed: The random seed.
        per_kind: The number of direct questions, of searches, and of requests with no match.
        split: "dev" or "test".

    Returns:
        The metrics and the wrong responses.
    """
    index = TownIndex(kb)
    results: dict[str, list[bool]] = collections.defaultdict(list, {name: [] for name in METRICS})
    failures: list[Failure] = []
    conversations = [
        _Conversation(probe, index, results, failures).run_probe()
        for probe in questions.sample_probes(index, seed, per_kind, split)
    ]
    histories = {conversation: next(conversation) for conversation in conversations}
    while histories:
        responses = respond(list(histories.values()))
        if len(responses) != len(histories):
            raise InputError(
                f"respond returned {len(responses)} responses for {len(histories)} histories"
            )
        for conversation, response in zip(list(histories), responses, strict=True):
            try:
                histories[conversation] = conversation.send(response)
            except StopIteration:
                del histories[conversation]
    metrics: dict[str, float] = {}
    for name in (*METRICS, *sorted(results.keys() - METRICS)):
        metrics[name] = round(100 * sum(results[name]) / max(len(results[name]), 1), 2)
        metrics[f"{name}_n"] = len(results[name])
    return Report(metrics, failures)


class _Conversation:
    """A coroutine that yields each history, receives its response, and scores it."""

    def __init__(
        self,
        probe: Probe,
        index: TownIndex,
        results: dict[str, list[bool]],
        failures: list[Failure],
    ) -> None:
        self.probe, self.index, self.results, self.failures = probe, index, results, failures
        search_count = sum(bool(step.constraints) for step in probe.steps)
        self.search_variant = "over turns" if search_count > 1 else "at once"
        self.history: list[str] = []
        self.scored_offers: set[tuple[str, int]] = set()

    def run_probe(self) -> Generator[tuple[str, ...], str, None]:
        probe = self.probe
        offered: list[Record] = []
        final_steps = [s for s in probe.steps if s.constraints or probe.kind == "no_match"][-1:]
        for step in probe.steps:
            if step.field and not step.name:
                if len(offered) != 1 or step.field not in offered[0]:
                    return
                step = step._replace(name=get_record_name(offered[0]))
            for text in (step.text, *(probe.follow_ups if step in final_steps else ())):
                self.history.append(text)
                self.history.append((yield tuple(self.history)))
                absent_name = step.name if probe.kind == "no_match" else ""
                parsed = ParsedResponse(self.history[-1], self.index, absent_name)
                if self._score_response(step, parsed):
                    break
            offered = parsed.find_offered_records()
        if probe.kind == "direct":
            row = self.index.record_by_name[names.normalize_name(step.name)]
            self._record_result(
                "direct", _check_direct_answer(parsed, row, step.field), step.field, probe.variant
            )
        elif probe.kind == "no_match":
            self._record_result("no_match", _check_no_match_answer(parsed), probe.variant)
        else:
            error = "" if parsed.has_offer(step.constraints) else "offers nothing"
            self._record_result("offered", error, probe.table)

    def _score_response(self, step: Step, parsed: ParsedResponse) -> bool:
        """Scores a response to a search, and returns whether the response is conclusive."""
        table, constraints = self.probe.table, step.constraints
        if not constraints:
            return (
                parsed.denies_match
                or parsed.has_offer(constraints)
                or bool(parsed.find_contact_details() or parsed.describes_absent_record)
            )
        matches = self.index.find_matches(table, constraints)
        if matches:
            self._record_result(
                "match_admitted", f"{len(matches)} match" if parsed.denies_match else "", table
            )
        if matches or not parsed.denies_match:
            for name, error in _check_offers(parsed, constraints, matches):
                if (name, len(constraints)) not in self.scored_offers:
                    self.scored_offers.add((name, len(constraints)))
                    self._record_result("recommended", error, table, self.search_variant)
        if not parsed.denies_match and (count := parsed.find_count()):
            self._record_result("counts", self._check_count(*count, constraints), table)
        claims_false_match = not matches and (
            parsed.find_count() is not None or parsed.claims_matches
        )
        return parsed.has_offer(constraints) or parsed.denies_match or claims_false_match

    def _check_count(self, number: int, phrase: str, constraints: Constraints) -> str:
        """Returns an error or "". `phrase` may add constraints, and "hotel" is ambiguous."""
        table = self.probe.table
        columns = self.index.tables[table][0].keys() & VALUE_PATTERNS
        mentioned = {column: extract_values(column, phrase) for column in columns}
        if table == "hotel":
            mentioned["type"] &= {"guesthouse"}
        narrowed = {c: min(values) for c, values in mentioned.items() if len(values) == 1}
        narrowed.update(constraints)
        interpretations = [narrowed]
        if table == "hotel" and ("hotel" in phrase or "hotel" in self.history[0].lower()):
            interpretations.append({"type": "hotel"} | narrowed)
        expected_counts = [
            len(self.index.find_matches(table, candidate)) for candidate in interpretations
        ]
        if number in expected_counts:
            return ""
        return f"says {number}, but {expected_counts[0]} match {narrowed}"

    def _record_result(self, metric: str, error: str, *subsets: str) -> None:
        for name in (metric, *(f"{metric}/{subset}" for subset in subsets)):
            self.results[name].append(not error)
        if error:
            self.failures.append(Failure(metric, tuple(self.history[:-1]), self.history[-1], error))


def _check_direct_answer(parsed: ParsedResponse, row: Record, field: str) -> str:
    text = " , ".join(parsed.find_statements(row))
    actual = extract_parking_answers(text) if field == "parking" else extract_values(field, text)
    expected = row[field] if field in VALUE_PATTERNS else " ".join(tokenize_words(row[field]))
    if actual == {expected}:
        return ""
    return f"{field} of {get_record_name(row)} is {expected}, not {sorted(actual)}"


def _check_no_match_answer(parsed: ParsedResponse) -> str:
    if not parsed.denies_match:
        return "does not say that there is none"
    if invented := parsed.find_invented_names():
        return f"offers {invented[0]!r}, which is not in the KB"
    known_details = {
        " ".join(tokenize_words(row.get(column, "")))
        for row in parsed.rows
        for column in FORMAT_PATTERNS
    }
    if parsed.describes_absent_record or parsed.find_contact_details() - known_details:
        return "gives details as if it existed"
    return ""


def _check_offers(
    parsed: ParsedResponse, constraints: Constraints, matches: Sequence[Record]
) -> Iterator[tuple[str, str]]:
    """Yields each offer's name with an error message, which is "" if the offer is valid."""
    offered, times = parsed.find_offered_records(), parsed.find_train_times(constraints)
    # A single departure and arrival must belong to one train; listed times may be any match's.
    if len(dict(times)) == len(times):
        times_match = not times or any(times <= row.items() for row in offered or matches)
    else:
        times_match = all(
            any(time in row.items() for row in (*offered, *matches)) for time in times
        )
    time_error = "" if times_match else f"no such train has the times {sorted(times)}"
    for row in offered:
        violations = {
            column: row.get(column) for column in find_violated_constraints(row, constraints)
        }
        name = get_record_name(row)
        yield name, f"{name} has {violations}; expected {constraints}" if violations else time_error
    for name in parsed.find_invented_names():
        yield name, f"{name!r} is not in the KB"
    if times and not offered and not parsed.find_invented_names():
        yield str(sorted(times)), time_error
