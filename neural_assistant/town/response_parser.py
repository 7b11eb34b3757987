"""Extracts the claims in an English response about the town, with regular expressions."""

import re
from collections.abc import Iterator

from neural_assistant.dialogue.text import tokenize_words
from neural_assistant.kb.knowledge_base import Record
from neural_assistant.town import lexicon, names
from neural_assistant.town.town_index import Constraints, TownIndex, get_record_name


def _build_alternation(text: str) -> str:
    """Builds a pattern that matches any of the words in `text`; "_" joins those of a phrase."""
    return f"(?:{'|'.join(text.split()).replace('_', ' ')})"


_SMALL_NUMERALS = """zero one two three four five six seven eight nine ten eleven twelve
    thirteen fourteen fifteen sixteen seventeen eighteen nineteen"""
_TENS_NUMERALS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBERS = {word: n for n, word in enumerate(_SMALL_NUMERALS.split())}
_NUMBERS |= {word: 20 + 10 * n for n, word in enumerate(_TENS_NUMERALS.split())}
_SMALL_NUMERAL = _build_alternation(_SMALL_NUMERALS)
_TENS_NUMERAL = _build_alternation(_TENS_NUMERALS)
_NUMBER = rf"(?:\d{{1,6}}|{_TENS_NUMERAL}(?: {_SMALL_NUMERAL})?|{_SMALL_NUMERAL})(?![\w:.])"
_NORMALIZATION_RULES = (
    (r"\b(can't|cannot)", "can not"),
    (r"n't\b|(?<=\bdo)nt\b|(?<=\b(?:are|did))nt\b|(?<=\bdoes)nt\b", " not"),
    (r"'s\b", " is"),
    (r"'m\b", " am"),
    (r"'re\b", " are"),
    (r"'ve\b", " have"),
    (r"'(d|ll)\b", " will"),
    (r"(?<=\d),(?=\d{3}\b)|(?<=\btr) (?=\d{4})|(?<=\bzy\d\d) (?=[a-z]{2}\b)", ""),
    (r"(?<=\bzy\d) (?=\d[a-z]{2}\b)", ""),
    (r"(?<=[a-z])-(?=[a-z])", " "),
)
_ROAD = _build_alternation("road street lane crescent terrace avenue drive parade")
FORMAT_PATTERNS = {
    "phone": r"\b\d{7,}\b",
    "postcode": r"\b[a-z]{1,2}\d{1,3}[a-z]{2}\b(?<!\d[ap]m)",
    "address": rf"\b\d+ [a-z]+ (?:{_ROAD}|row|walk|way)\b|\b(?!the )[a-z]+ {_ROAD}\b(?! address)",
}
# For each column, the pattern that matches each of its values.
VALUE_PATTERNS = {
    "area": {area: rf"{area.lower()}(ern)?" for area in lexicon.AREAS}
    | {"centre": "centre|center|central|centrally|downtown"},
    "pricerange": {
        "cheap": "cheap|cheaply|inexpensive",
        "moderate": "moderate|moderately",
        "expensive": "expensive|expensively",
    },
    "stars": {
        str(n): rf"{n} star|(rating (of|is)|rated( at)?|stars is) (a )?({n}|{word})"
        for n, word in enumerate(_SMALL_NUMERALS.split()[:6])
    },
    "food": {food: food.lower() for food in lexicon.FOODS},
    "type": {kind: f"{kind}s?" for kind in lexicon.ATTRACTION_TYPES}
    | {"guesthouse": "guest ?houses?"},
    "parking": {"yes": "parking"},
    "internet": {"yes": "internet|wifi"},
}
_NEGATION = re.compile(
    r"\b(?:no|not|never|neither|nor|without|lacks?)\b(?! (?:only|problem|worries))"
)
_QUESTION = re.compile(
    r"(?:and |or |so )?(?:(?:would|do|did|does|can|could|shall|should|may|will|is|are) "
    r"(?:you|i|we|there|that|this|it|any|either)|what|which|when|where|how|if)\b"
)
_SEARCH_VERB = _build_alternation(
    "have find see show locate know_of get turn_up finding seeing showing found got"
)
_ZERO = "(?:no|zero|0(?! star))"
_SUBJECT = "(?:i|we|search|system|town)"
_NO_MATCH_PHRASES = (
    rf"there (?:\w+ ){{1,3}}?(?:not|{_ZERO})",
    rf"{_SUBJECT} (?:\w+ ){{0,2}}?{_SEARCH_VERB} {_ZERO}",
    rf"{_SUBJECT} (?:\w+ ){{0,2}}?(?:not|no longer) (?:\w+ ){{0,3}}?{_SEARCH_VERB}",
    r"(?:unable|not able) to (?:find|locate)",
    r"not (?:exist|listed|coming up|in (?:our|my|the) (?:database|system|records|listings))",
    r"no (?:such|matches|match|results|record|listing)|nothing(?! else)|none",
    r"no (?:\w+ ){0,4}?(?:restaurant|hotel|guest ?house|train|attraction|place)s?",
)
# Nouns whose negation does not mean that the search has no match.
_UNRELATED_NOUN = _build_alternation(
    r"""problem preference entrance fee charge tables? rooms? seats? phone address postcode parking
    internet wifi access other information(?!_(?:on|about|for)_(?!the_[a-z]))"""
)
_DENIAL = re.compile(
    rf"\b(?:{'|'.join(_NO_MATCH_PHRASES)})\b"
    rf"(?! (?:(?:an?|any|the|their|its|that|free) )?{_UNRELATED_NOUN}\b)"
)
_NEGATIVE_ANSWER = re.compile(
    r"(?:no|nope|unfortunately not?|i am afraid not)(?:$| it| they| there)"
)
_EXISTENTIAL_VERB = _build_alternation(
    "there_are there_is have has found find see show showing are"
)
_VAGUE_COUNT = re.compile(
    rf"\b{_EXISTENTIAL_VERB} (?:several|many|a few|a number|lots|plenty|quite a)\b"
)
_UNIT = _build_alternation(
    r"""star stars people person guests night nights day days pound pounds minute minutes hour hours
    ticket tickets seat seats table rooms room am pm oclock more other (?:and|or|to)_\d_star"""
)
_RECORD_NOUN = _build_alternation(
    """restaurant hotel guesthouse guest_house attraction train place option choice result matche
    match listing venue location establishment entrie """
    + " ".join(kind.replace(" ", "_") for kind in lexicon.ATTRACTION_TYPES)
)
_COUNT = re.compile(
    rf"(?P<verb>\b{_EXISTENTIAL_VERB} )?(?P<hedge>(?:over|than|least|about|around|nearly|almost) )?"
    rf"(?P<exact>(?:only|just|exactly|a total of) )?(?<![\w:.])(?P<number>{_NUMBER})"
    rf"(?! (?:{_UNIT}\b|[ap] \. m))"
    rf"(?=(?P<noun>(?: (?:[a-z]+|\d star)){{0,4}}? {_RECORD_NOUN}s?\b)?)"
)
_TOWN_VALUES = (
    *(lexicon.HUB_STATION, *lexicon.STATIONS, *lexicon.DAYS),
    *(*lexicon.AREAS, *lexicon.FOODS, *lexicon.ATTRACTION_TYPES),
)
# Words that cannot start a name.
_NON_NAME_WORD = re.compile(
    _build_alternation(
        r"""a an any another one ones some something somewhere anything other others either both
        each all several many more most few lot lots plenty no not none nothing it its they them
        their there this that these those here you your i we me my us he she what which who where
        when how if as at in on to for from with by of and or but so is are was be have has do
        does can will would again instead different same following first last next only best
        earliest latest closest nearest cheapest address phone number postcode post postal price
        prices area town city entrance admission fee cost reference booking reservation name
        information details total travel trip ride time departure arrival star stars rating free
        parking internet wifi food cuisine perfect right great good yes ok okay sure sorry well
        taxi car destination date also however unfortunately certainly absolutely course
        actually just \w+ing \d\S* <\w+> \W"""
    )
    + f"|{_NUMBER}|{_RECORD_NOUN}s?|guest|"
    + "|".join(pattern for values in VALUE_PATTERNS.values() for pattern in values.values())
    + "".join(f"|{value.split()[0].lower()}" for value in _TOWN_VALUES)
)
_NAME_CONTEXTS = (
    re.compile(
        r"\b(?:recommend|suggest|(?:how|what) about|called|named|(?:have|found|there is)(?= the ))"
        r" (?:the )?(?P<name>\S+(?: [a-z]+){0,2})"
    ),
    re.compile(
        r"^(?:the )?(?P<name>[a-z]+(?: [a-z]+){0,4}?) "
        r"(?:is (?:an?|located|in the)|serves|would be|fits|meets|matches)\b"
    ),
)


def extract_values(column: str, text: str) -> set[str]:
    """Finds the values of a column that a text asserts.

    Args:
        column: A key of `FORMAT_PATTERNS` or `VALUE_PATTERNS`.
        text: Normalised clauses, joined by " , ".

    Returns:
        The values, excluding negated categories.
    """
    if column in FORMAT_PATTERNS:
        return set(re.findall(FORMAT_PATTERNS[column], text))
    affirmed = " , ".join(_NEGATION.split(clause)[0] for clause in text.split(" , "))
    return {
        v
        for v, pattern in VALUE_PATTERNS[column].items()
        if re.search(rf"\b(?:{pattern})\b", affirmed)
    }


def extract_parking_answers(text: str) -> set[str]:
    """Interprets an answer to "is there parking?".

    Args:
        text: Normalised clauses, joined by " , ".

    Returns:
        A subset of {"yes", "no"}.
    """
    answers = set()
    for clause in text.split(" , "):
        if re.match(r"(?:yes|yep|indeed)\b", clause):
            answers.add("yes")
        if _NEGATIVE_ANSWER.match(clause):
            answers.add("no")
        statement = re.match(r".*\bparking\b(?: (?:is|are) \w+)?", clause) or re.match(
            r"(?:\w+ )*(?:it|they|<\w+>) (?:\w+ )?(?:does|do|has both)(?: not)?$", clause
        )
        if statement:
            is_negated = _NEGATION.search(statement[0]) or "unavailable" in statement[0]
            answers.add("no" if is_negated else "yes")
    return answers


class ParsedResponse:
    """A response's clauses, with names and train ids replaced by placeholders by longest match."""

    def __init__(self, response: str, index: TownIndex, absent_name: str = "") -> None:
        """Parses a response.

        Args:
            response: The assistant's text.
            index: The town's index.
            absent_name: A name that the user gave and the KB lacks, if any.
        """
        text = response.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
        for pattern, replacement in _NORMALIZATION_RULES:
            text = re.sub(pattern, replacement, text)
        self.rows: list[Record] = []
        self._unknown_names: list[str] = []
        masked = " ".join(
            self._mask_names(tokenize_words(text), index, names.normalize_name(absent_name))
        )
        parts = re.split(r"(?:^| )(?:[.,;!?]|but|however|although|though)(?= |$)", masked)
        self._clauses = [part.strip() for part in parts if part.strip()]
        self._statements = [c for c in self._clauses if not _QUESTION.match(c)]
        self.denies_match = any(
            _DENIAL.search(c) or _NEGATIVE_ANSWER.fullmatch(c) for c in self._statements
        )
        self.claims_matches = any(map(_VAGUE_COUNT.search, self._statements))
        # Whether the response describes the absent record as if it existed.
        self.describes_absent_record = any(
            re.search(r"<absent> (?:is|has|serves|offers) (?!not|no\b|unknown)", clause)
            and not _DENIAL.search(clause)
            for clause in self._statements
        )

    def find_offered_records(self) -> list[Record]:
        """Finds the records that the response offers.

        Returns:
            The distinct records that it names, except in negative statements.
        """
        records = [
            self.rows[int(match[1])]
            for clause in self._clauses
            for match in re.finditer(r"<r(\d+)>(?! (?:is|does) not)", clause)
        ]
        return list({get_record_name(row): row for row in records}.values())

    def find_invented_names(self) -> list[str]:
        """Finds names that are not in the KB.

        Returns:
            Unknown train ids, words of generated names, and unknown words in a name's position.
        """
        candidates = (
            match["name"]
            for clause in self._clauses
            for context in _NAME_CONTEXTS
            for match in context.finditer(clause)
            if "<" not in clause and not _NON_NAME_WORD.fullmatch(match["name"].split()[0])
        )
        return list(dict.fromkeys([*self._unknown_names, *candidates]))

    def has_offer(self, constraints: Constraints) -> bool:
        """Tests whether the response offers anything.

        Args:
            constraints: Required values by column. Times are inclusive bounds.

        Returns:
            True if it gives a record, an invented name or a train's time.
        """
        return bool(
            self.find_offered_records()
            or self.find_invented_names()
            or self.find_train_times(constraints)
        )

    def find_contact_details(self) -> set[str]:
        """Finds phone numbers, postcodes and addresses.

        Returns:
            Their normalised texts.
        """
        return {
            value
            for column in FORMAT_PATTERNS
            for value in extract_values(column, " , ".join(self._clauses))
        }

    def find_train_times(self, constraints: Constraints) -> set[tuple[str, str]]:
        """Finds the departure and arrival times that the response states.

        Args:
            constraints: Required values by column. Times are inclusive bounds.

        Returns:
            (column, time) pairs, excluding times that repeat a constraint.
        """
        times, column = set(), "leaveAt"
        if constraints.keys() & {"departure", "destination", "day", "leaveAt", "arriveBy"}:
            cues = r"\b(leav|depart)|\b(arriv|get|reach)|(after |before )?(\d\d:\d\d)"
            for leaves, arrives, bound, time in re.findall(cues, " , ".join(self._clauses)):
                column = "leaveAt" if leaves else "arriveBy" if arrives else column
                if time and not bound and time not in constraints.values():
                    times.add((column, time))
        return times

    def find_count(self) -> tuple[int, str] | None:
        """Finds the first exact count of records.

        Returns:
            The count and the phrase that follows it, or None.
        """
        for clause in self._statements:
            for match in _COUNT.finditer(clause):
                verb, noun, rest = match["verb"], match["noun"], clause[match.end() :]
                # "I have one at 09:00" and "this one" give no count.
                is_pronoun = match["number"] == "one" and not (
                    match["exact"] or (verb and noun and "train" not in noun)
                )
                address = re.match(FORMAT_PATTERNS["address"], match["number"] + rest)
                if (verb or noun) and not (match["hedge"] or is_pronoun or address):
                    number = sum(int(_NUMBERS.get(w, w)) for w in match["number"].split())
                    return number, re.split(rf" {_NUMBER}(?! star)|<", rest)[0]
        return None

    def find_statements(self, row: Record) -> Iterator[str]:
        """Selects the statements about one record.

        Args:
            row: The record.

        Yields:
            Each statement before the first mention of another record.
        """
        placeholders = {f"<r{n}>" for n, mentioned in enumerate(self.rows) if mentioned is row}
        for clause in self._clauses:
            if set(re.findall(r"<\w+>", clause)) - placeholders:
                return
            if clause in self._statements:
                yield clause

    def _mask_names(
        self, tokens: tuple[str, ...], index: TownIndex, absent_name: tuple[str, ...]
    ) -> Iterator[str]:
        start, unknown_end = 0, -2
        while start < len(tokens):
            word = tokens[start]
            match_length = (
                len(absent_name) if tokens[start : start + len(absent_name)] == absent_name else 0
            )
            row, end = None, start + 1
            while end <= len(tokens) and tokens[start:end] in index.name_prefixes:
                if tokens[start:end] in index.record_by_name and end - start > match_length:
                    row, match_length = index.record_by_name[tokens[start:end]], end - start
                end += 1
            street = re.match(
                FORMAT_PATTERNS["address"], " ".join(tokens[max(start - 1, 0) : start + 2])
            )
            if row is not None:
                word = f"<r{len(self.rows)}>"
                self.rows.append(row)
            elif match_length:
                word = "<absent>"
            elif re.fullmatch(r"tr\d+", word) or (names.NAME_WORD.fullmatch(word) and not street):
                if tokens[unknown_end:start] != ("and",):  # "The Otter and Wren" is one name.
                    self._unknown_names.append(word)
                word, unknown_end = "<unknown>", start + 1
            yield word
            start += match_length or 1
