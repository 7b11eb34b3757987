"""Searches a KB with MultiWOZ's columns, and samples names and values that it lacks."""

import collections
import random
import string
from collections.abc import Mapping

from neural_assistant.dialogue.text import tokenize_words
from neural_assistant.errors import InputError
from neural_assistant.kb.knowledge_base import KnowledgeBase, format_value
from neural_assistant.town.generator.grammar import Grammar
from neural_assistant.town.names import normalize_name

Row = Mapping[str, str]  # By lower-case column name, without unknown cells.

PLACE_TABLES = ("restaurant", "hotel", "attraction")
SEARCHABLE_COLUMNS = {
    "restaurant": ("food", "area", "pricerange"),
    "hotel": ("area", "pricerange", "stars", "type", "parking", "internet"),
    "attraction": ("type", "area"),
    "train": ("departure", "destination", "day"),
}
_REQUIRED_COLUMNS = dict.fromkeys(PLACE_TABLES, ("name",)) | {
    "train": ("trainid", "leaveat", "arriveby")
}

# Candidates for values and names that the KB lacks.
_GRAMMAR = Grammar(
    {
        "restaurant": """
            afghan|albanian|argentinian|australian|austrian|balkan|barbecue|belgian|bolivian|cajun
            brazilian|cambodian|canadian|cantonese|caribbean|catalan|chilean|colombian|creole|cuban
            croatian|czech|danish|dutch|egyptian|english|eritrean|finnish|fusion|german|ghanaian
            greek|halal|hawaiian|hungarian|icelandic|indonesian|iraqi|irish|israeli|jamaican|kenyan
            kosher|kurdish|laotian|malaysian|maltese|mongolian|moroccan|nigerian|norwegian|persian
            pakistani|polish|polynesian|romanian|russian|scandinavian|scottish|sicilian|somali|swiss
            singaporean|swedish|syrian|taiwanese|tibetan|tunisian|tuscan|ukrainian|vegan|vegetarian
            venezuelan|welsh|yemeni|middle eastern|new zealand|puerto rican|soul|tex mex|korean|thai
        """,
        "attraction": """
            zoo|casino|bowling alley|castle|beach|vineyard|brewery|distillery|stadium|racecourse|spa
            golf course|library|monastery|palace|arcade|circus|funfair|waterfall|cave|farm|marina
            opera house|comedy club|ski slope|climbing wall|escape room|flea market|temple|fortress
            velodrome|sauna|pier|canyon|botanic garden|aviary|dungeon|karting track|cinema|aquarium
        """,
        "train": """
            oxford|york|leeds|bristol|brighton|glasgow|edinburgh|cardiff|swansea|exeter|plymouth
            derby|nottingham|sheffield|durham|carlisle|dover|ipswich|luton|bedford|inverness|paris
            milton keynes|manchester piccadilly|newcastle|southampton|gatwick|penzance|aberdeen
            <village>|<village>|<village>|<village>|<village> (central|road|bridge|spa)|<village>
        """,
        "village": """
            (ash|bar|chad|dor|eck|fen|gran|hol|ink|kirk|lang|mel|nor|pen|rad|stan|tul|wen)<suffix>
        """,
        "suffix": "ton|ley|ford|wick|bury|field|worth|stead|minster|well|ham|cott|mouth|wood",
        "coined": "(b|ch|d|f|g|j|k|l|m|n|p|r|s|t|v|z)(a|e|i|o|u)(b|k|l|ll|m|n|r|sh|t|z)<ending>",
        "ending": "a|o|i|ia|ara|ino|ette|umi|esh|on|ita|oo|ique|ango",
        "adjective": """
            blue|red|green|white|black|golden|silver|purple|little|grand|old|new|royal|happy|lucky
            rusty|sleepy|hungry|wild|lazy|twisted|broken|flying|secret|sunny|frosty|salty|imperial
        """,
        "noun": """
            dragon|lion|fox|swan|goose|moon|star|oak|rose|lotus|pearl|crown|bell|anchor|spoon|fig
            olive|pepper|tiger|panda|parrot|harbour|meadow|bridge|tower|gate|garden|unicorn|comet
        """,
        "stem": """
            <adjective> <noun>|<adjective> <noun>|<noun> (and|&) <noun>|<noun> (view|hill|tree)
            <village>|<coined>|<coined> <coined>|<coined>'s|(la|el|le|chez|casa|saint) <coined>
        """,
        "suffix.restaurant": """
            restaurant|restaurant|cafe|bistro|grill|kitchen|diner|tavern|brasserie|pizzeria|house
            noodle bar|bar and grill|tandoori|steakhouse|express
        """,
        "suffix.hotel": "hotel|hotel|guest house|lodge|inn|house|bed and breakfast|suites|manor",
        "suffix.attraction": """
            museum|museum|gallery|college|park|theatre|cinema|gardens|church|hall|pool|club|abbey
        """,
        **{
            f"name.{table}": f"[the] <stem> <suffix.{table}>|<stem> <suffix.{table}>|[the] <stem>"
            for table in PLACE_TABLES
        },
        "word": "<adjective>|<noun>|<village>|<coined>",
    }
)


class RecordIndex:
    """A KB's records, indexed by searchable value and by name."""

    def __init__(self, kb: KnowledgeBase) -> None:
        """Builds the indexes, raising `InputError` if a required table or column is missing.

        Args:
            kb: A KB with MultiWOZ's restaurant, hotel, attraction and train tables.
        """
        self.rows: dict[str, list[Row]] = {}
        self.complete_rows: dict[str, list[Row]] = {}  # Rows with every searchable column.
        self._row_indices: dict[tuple[str, str, str], set[int]] = collections.defaultdict(set)
        self._value_words: dict[str, set[str]] = collections.defaultdict(set)
        for table, slots in SEARCHABLE_COLUMNS.items():
            self.rows[table] = [
                {c.lower(): t for c, v in record.items() if (t := format_value(v)) not in ("", "?")}
                for record in kb.tables.get(table, ())
            ]
            rows, required = self.rows[table], _REQUIRED_COLUMNS[table]
            self.complete_rows[table] = [row for row in rows if all(slot in row for slot in slots)]
            if not self.complete_rows[table] or any(c not in row for row in rows for c in required):
                raise InputError(
                    f"generated dialogues need a {table} table with {', '.join(required)} in every "
                    f"record, and {', '.join(slots)} in some"
                )
            for row_index, row in enumerate(rows):
                for slot in row.keys() & slots:
                    self._row_indices[table, slot, row[slot].lower()].add(row_index)
        for table, _, value in self._row_indices:
            self._value_words[table].update(tokenize_words(value))
        self._name_counts = collections.Counter(
            normalize_name(row["name"]) for table in PLACE_TABLES for row in self.rows[table]
        )
        self._name_ngrams = {ngram for name in self._name_counts for ngram in _list_ngrams(name)}
        self._uniquely_named_rows = collections.defaultdict[tuple[str, str, str], list[Row]](list)
        for table in PLACE_TABLES:
            for row in self.rows[table]:
                if self.has_unique_name(row):
                    for slot in ("", *(row.keys() & SEARCHABLE_COLUMNS[table])):
                        self._uniquely_named_rows[table, slot, row.get(slot, "")].append(row)

    def find_matches(self, table: str, slots: Row) -> list[Row]:
        """Searches a table.

        Args:
            table: The table's name.
            slots: Required values by lower-case column. Times are inclusive bounds.

        Returns:
            The records that meet every constraint. Trains are sorted by closeness to the given
            time.
        """
        rows = self.rows[table]
        index_sets = [
            self._row_indices[table, s, slots[s].lower()]
            for s in SEARCHABLE_COLUMNS[table]
            if s in slots
        ]
        if index_sets:
            rows = [rows[n] for n in sorted(set.intersection(*sorted(index_sets, key=len)))]
        if "leaveat" in slots:
            rows = [row for row in rows if row["leaveat"] >= slots["leaveat"]]
        if "arriveby" in slots:
            rows = [row for row in rows if row["leaveat"] < row["arriveby"] <= slots["arriveby"]]
            return sorted(rows, key=lambda row: row["arriveby"], reverse=True)
        return sorted(rows, key=lambda row: row["leaveat"]) if table == "train" else rows

    def has_unique_name(self, row: Row) -> bool:
        """Tests whether a question that names a record is unambiguous.

        Args:
            row: The record.

        Returns:
            True if no other record has the same name.
        """
        return self._name_counts[normalize_name(row["name"])] == 1

    def sample_place(self, rng: random.Random, table: str, slot: str = "", value: str = "") -> Row:
        """Samples a restaurant, hotel or attraction with a unique name.

        Args:
            rng: The random number generator.
            table: The table's name.
            slot: An optional searchable column.
            value: The preferred value of `slot`, ignored if no record has it.

        Returns:
            The record.
        """
        rows = (
            self._uniquely_named_rows[table, slot, value]
            or self._uniquely_named_rows[table, "", ""]
        )
        if not rows:
            raise InputError(f"no record of the {table} table has a unique name")
        return rng.choice(rows)

    def sample_absent_value(self, rng: random.Random, table: str) -> str:
        """Samples a cuisine, attraction type or station.

        Args:
            rng: The random number generator.
            table: The table's name.

        Returns:
            A value that shares no word with the table's searchable values.
        """
        value = _GRAMMAR.sample_text(rng, table)
        while not self._value_words[table].isdisjoint(tokenize_words(value)):
            value = _GRAMMAR.sample_text(rng, rng.choice((table, "coined")))
        return value

    def sample_absent_name(self, rng: random.Random, table: str) -> str:
        """Samples a name that is not in the KB.

        Args:
            rng: The random number generator.
            table: The table's name.

        Returns:
            A name that neither contains a real name nor is part of one, though it may share words.
        """
        while True:
            name_parts, other_parts = (
                self.sample_place(rng, table)["name"].split() for _ in range(2)
            )
            draw = rng.random()
            if draw < 0.55 or len(name_parts) < 2:
                name = _GRAMMAR.sample_text(rng, f"name.{table}")
            elif draw < 0.75:
                name_parts[rng.randrange(len(name_parts) - 1)] = _GRAMMAR.sample_text(rng, "word")
                name = " ".join(name_parts)
            elif draw < 0.9:
                name = " ".join([*name_parts[: rng.randint(1, 2)], *other_parts[1:]])
            else:
                name = " ".join([*name_parts[:-1], _GRAMMAR.sample_text(rng, f"suffix.{table}")])
            key = normalize_name(name)
            contains_real_name = not self._name_counts.keys().isdisjoint(_list_ngrams(key))
            if key not in self._name_ngrams and not contains_real_name:
                return name if " ".join(other_parts).islower() else string.capwords(name)


def _list_ngrams(name: tuple[str, ...]) -> list[tuple[str, ...]]:
    return [name[start:end] for end in range(len(name) + 1) for start in range(end)]
