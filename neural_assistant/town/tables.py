"""Generates a synthetic town: MultiWOZ's tables, columns and formats, with new names and values."""

import itertools
import random
from collections.abc import Iterator, Sequence

from neural_assistant.errors import InputError
from neural_assistant.kb.knowledge_base import KnowledgeBase
from neural_assistant.town.lexicon import (
    AREAS,
    ATTRACTION_TYPES,
    COMMON_FOODS,
    COMPASS_AREAS,
    DAYS,
    FEES,
    FOODS,
    HUB_STATION,
    PRICE_RANGES,
    ROADS,
    STATION_SUFFIXES,
    STATIONS,
)
from neural_assistant.town.names import (
    normalize_name,
    sample_name,
    sample_similar_name,
    sample_toponym,
)

Row = dict[str, str]


# For each table: its initial row count, its fraction of the added triples, and the column groups
# in which some value combinations stay empty at any size.
_TABLE_SPECS = {
    "restaurant": (80, 0.35, (("food", "area"), ("food", "pricerange"))),
    "hotel": (40, 0.2, (("area", "pricerange"), ("area", "stars"), ("pricerange", "stars"))),
    "attraction": (40, 0.15, (("type", "area"),)),
    "train": (0, 0.3, (("departure", "destination", "day"),)),
}
_COLUMN_VALUES = {
    "restaurant": {"food": FOODS, "area": AREAS, "pricerange": PRICE_RANGES},
    "hotel": {
        "type": ("hotel", "guesthouse"),
        "area": AREAS,
        "pricerange": PRICE_RANGES,
        "stars": tuple("12345"),
        "parking": ("yes", "no"),
        "internet": ("yes", "no"),
    },
    "attraction": {"type": ATTRACTION_TYPES, "area": AREAS, "entrance fee": FEES},
}
_FIRST_DEPARTURE, _LAST_DEPARTURE = 6 * 60, 21 * 60 + 30
_MAX_TRIPLES = 2_000_000  # Unique train ids and names run out soon after this.


def generate_town(seed: int = 0, triples: int | None = None) -> KnowledgeBase:
    """Generates a town.

    Args:
        seed: The random seed.
        triples: The approximate size. The default town's rows come first, and similar rows follow.

    Returns:
        The town's KB.
    """
    if triples is not None and triples > _MAX_TRIPLES:
        raise InputError(f"triples must be at most {_MAX_TRIPLES:,}; got {triples:,}")
    town = _TownBuilder(seed)
    if triples is not None:
        town.add_similar_rows(triples)
    return KnowledgeBase(town.tables)


def format_time(minutes: int) -> str:
    """Formats a time of day.

    Args:
        minutes: Minutes since midnight.

    Returns:
        The time as "HH:MM".
    """
    return f"{minutes // 60:02}:{minutes % 60:02}"


def parse_time(time: str) -> int:
    """Parses a time of day.

    Args:
        time: The time as "HH:MM".

    Returns:
        Minutes since midnight.
    """
    return int(time[:2]) * 60 + int(time[3:])


def _permute_range(rng: random.Random, pool: range) -> Iterator[int]:
    """Yields each number of `pool` once, lazily, with a prime stride."""
    start = rng.randrange(len(pool))
    return (pool[(start + 7919 * n) % len(pool)] for n in range(len(pool)))


class _TownBuilder:
    def __init__(self, seed: int) -> None:
        self.rng = rng = random.Random(seed)
        self.names: set[tuple[str, ...]] = set()
        # The UK reserves 01632 960xxx for fiction, and has assigned none of the rest of 01632.
        self.phones = itertools.chain(
            _permute_range(rng, range(960_000, 961_000)),
            _permute_range(rng, range(200_000, 960_000)),
        )
        self.train_ids = _permute_range(rng, range(10_000, 100_000))
        self.routes: dict[str, tuple[int, str]] = {}
        self.tables: dict[str, list[Row]] = {
            table: self._generate_places(table) for table in _COLUMN_VALUES
        }
        self.tables["train"] = list(self._generate_timetable())

    def add_similar_rows(self, triples: int) -> None:
        extra_triples = triples - sum(len(row) + 1 for rows in self.tables.values() for row in rows)
        for table, rows in self.tables.items():
            _, fraction, groups = _TABLE_SPECS[table]
            excluded = {
                columns: self._select_empty_combinations(rows, columns) for columns in groups
            }
            row_count = len(rows) + round(fraction * extra_triples / (len(rows[0]) + 1))
            while len(rows) < row_count:
                source_row = self.rng.choice(rows)
                row = (
                    self._mutate_train(source_row)
                    if table == "train"
                    else self._mutate_place(table, source_row)
                )
                if not any(
                    tuple(row[c] for c in columns) in excluded[columns] for columns in groups
                ):
                    rows.append(self._add_identifiers(table, row, source_row.get("name")))

    def _select_empty_combinations(
        self, rows: Sequence[Row], columns: Sequence[str]
    ) -> set[tuple[str, ...]]:
        """Returns half of the value combinations that no row has."""
        present = {tuple(row[column] for column in columns) for row in rows}
        values = (sorted({row[column] for row in rows}) for column in columns)
        absent = [cells for cells in itertools.product(*values) if cells not in present]
        return set(absent[::2])

    def _generate_places(self, table: str) -> list[Row]:
        """Includes a row for each common request, so that those always have a match."""
        fixed_fields: list[Row] = [{"area": area} for area in AREAS]
        if table == "restaurant":
            fixed_fields += [
                {"food": food, "area": area} for food in COMMON_FOODS for area in COMPASS_AREAS
            ]
            fixed_fields += [
                {"food": food, "area": "centre", "pricerange": price}
                for food in COMMON_FOODS
                for price in PRICE_RANGES
            ]
            fixed_fields += [{"food": food} for food in FOODS]
        elif table == "hotel":
            fixed_fields += [
                {"area": area, "pricerange": price}
                for area in COMPASS_AREAS[:2]
                for price in PRICE_RANGES
            ]
        else:
            fixed_fields += [{"type": "museum", "area": area} for area in COMPASS_AREAS]
            fixed_fields += [{"type": kind} for kind in ATTRACTION_TYPES]
        fixed_fields += [{}] * (_TABLE_SPECS[table][0] - len(fixed_fields))
        self.rng.shuffle(fixed_fields)
        choices = _COLUMN_VALUES[table].items()
        rows = (
            {column: self.rng.choice(pool) for column, pool in choices} | fields
            for fields in fixed_fields
        )
        return [self._add_identifiers(table, row) for row in rows]

    def _mutate_place(self, table: str, source_row: Row) -> Row:
        row = {column: source_row[column] for column in _COLUMN_VALUES[table]}
        column = self.rng.choice(list(row))
        others = [value for value in _COLUMN_VALUES[table][column] if value != row[column]]
        return row | {column: self.rng.choice(others)}

    def _add_identifiers(self, table: str, row: Row, similar_to: str | None = None) -> Row:
        """Adds the unique fields: a train id, or a name, an address and a phone number."""
        rng, kind = self.rng, row.get("type", table)
        if table == "train":
            return {"trainID": f"TR{next(self.train_ids)}", **row}
        for attempt in itertools.count():
            name = (
                sample_similar_name(rng, similar_to, kind)
                if similar_to and attempt < 3
                else sample_name(rng, kind)
            )
            if (key := normalize_name(name)) not in self.names:
                break
        self.names.add(key)
        letters = "".join(rng.choices("ABDEFGHJLNPQRSTUWXYZ", k=2))
        return {
            "name": name,
            **row,
            "address": f"{rng.randint(1, 199)} {sample_toponym(rng)} {rng.choice(ROADS)}",
            "phone": f"01632{next(self.phones)}",
            "postcode": f"ZY{AREAS.index(row['area']) + 1}{rng.randint(0, 9)}{letters}",
            "type": kind,
        }

    def _generate_timetable(self) -> Iterator[Row]:
        """Yields six trains a day in each direction. The last two routes have none on Sundays."""
        for station, day, outward in itertools.product(STATIONS, DAYS, (True, False)):
            if day == "Sunday" and station in STATIONS[-2:]:
                continue
            first = _FIRST_DEPARTURE + self.rng.randrange(120)
            for departure_time in range(first, first + 6 * 160, 160):
                yield self._add_identifiers(
                    "train", self._build_train(station, outward, day, departure_time)
                )

    def _mutate_train(self, source_row: Row) -> Row:
        rng, outward = self.rng, source_row["departure"] == HUB_STATION
        station, day = source_row["destination" if outward else "departure"], source_row["day"]
        departure_time = parse_time(source_row["leaveAt"])
        match rng.choice(("station", "direction", "day", "time", "time", "time")):
            case "station":
                base = next(name for name in STATIONS if station.startswith(name))
                station = f"{base} {rng.choice(STATION_SUFFIXES)}"
            case "direction":
                outward = not outward
            case "day":
                day = rng.choice([other for other in DAYS if other != day])
            case _:
                departure_time = rng.randint(_FIRST_DEPARTURE, _LAST_DEPARTURE)
        return self._build_train(station, outward, day, departure_time)

    def _build_train(self, station: str, outward: bool, day: str, departure_time: int) -> Row:
        if station not in self.routes:
            minutes = self.rng.randint(14, 130)
            self.routes[station] = minutes, f"{minutes // 5 + 2}.{self.rng.randrange(10)}0 pounds"
        minutes, price = self.routes[station]
        return {
            "departure": HUB_STATION if outward else station,
            "destination": station if outward else HUB_STATION,
            "day": day,
            "leaveAt": format_time(departure_time),
            "arriveBy": format_time(departure_time + minutes),
            "duration": f"{minutes} minutes",
            "price": price,
        }
