import datetime
import json
import math

import pytest

from neural_assistant import InputError, KnowledgeBase
from neural_assistant.formats.limits import MAX_CELL_CHARACTERS
from neural_assistant.kb.knowledge_base import find_name_column

HOTELS = [{"id": 7, "name": "café lodge", "price": {"single": "50"}, "phone": None}]


def test_record_gives_a_triple_per_field_and_a_table_triple():
    assert list(KnowledgeBase({"hotel": HOTELS})) == [
        ("café lodge", "id", "7"),
        ("café lodge", "name", "café lodge"),
        ("café lodge", "price", "single 50"),
        ("café lodge", "table", "hotel"),
    ]


def test_a_data_frames_export_gives_the_same_triples():
    exported = [HOTELS[0] | {"id": 7.0, "name": " café\N{NO-BREAK SPACE}lodge", "phone": math.nan}]
    assert list(KnowledgeBase({"hotel": exported})) == list(KnowledgeBase({"hotel": HOTELS}))


def test_without_a_name_the_most_distinct_column_is_the_subject():
    rows = [{"day": "monday", "code": code} for code in ("a", "b", "a")]
    assert [t.subject for t in KnowledgeBase({"train": rows})] == list("aaabbbaaa")


@pytest.mark.parametrize(
    ("expected", "columns"),
    [
        ("Product Name", {"sku": "A1,A2,A3", "Product Name": "Mug,Cup,Cup"}),
        ("productName", {"colour": "red,tan,blue", "productName": "Mug,Cup,Cup"}),
        ("title", {"description": "Long,Short,Dull", "title": "1984,Emma,Emma"}),
        ("dish", {"sku": "A1,A2,A3", "description": "Hot,Cold,Raw", "dish": "Pie,Soup,Stew"}),
        ("dish", {"story": ",".join(f"{c} " * 12 for c in "abc"), "dish": "Pie,Pie,Stew"}),
        ("model", {"brand name": "Acme,Acme,Acme", "model": "Swift,Lark,Wren"}),
        ("flight", {"city": "Oslo,Oslo,Rome", "flight": "X1,X2,X3"}),
        ("notes", {"notes": "Hot,Cold,Raw"}),
    ],
)
def test_name_column_prefers_names_to_codes_and_prose(expected, columns):
    rows = zip(*(values.split(",") for values in columns.values()), strict=True)
    assert find_name_column([dict(zip(columns, row, strict=True)) for row in rows]) == expected


def test_a_bare_list_is_one_table():
    assert KnowledgeBase(HOTELS).tables == {"item": HOTELS}


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ("", "list of records"),
        ({"name": "one record"}, "list of records"),
        ([{0: "a"}], "names must be strings"),
        ([{"a": "x"}, {"a": ["x"] * MAX_CELL_CHARACTERS}], "record 2: .* limit is 10,000"),
        ([{"a": json.loads("[" * 600 + "]" * 600)}], "nested too deeply"),
    ],
)
def test_invalid_records_raise_input_error(tables, cause):
    with pytest.raises(InputError, match=cause):
        KnowledgeBase(tables)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_file_and_directory_give_the_same_kb(tmp_path, encoding):
    directory = tmp_path / "db"
    directory.mkdir()
    text = json.dumps(HOTELS, indent=1, ensure_ascii=False)
    (directory / "hotel_db.json").write_text(text, encoding, newline="\r\n")
    (directory / "._hotel_db.json").write_bytes(b"\0\5")
    expected = KnowledgeBase({"hotel": HOTELS})
    for path in (directory, directory / "hotel_db.json"):
        kb = KnowledgeBase.load(path, None if "8" in encoding else encoding)
        assert list(kb) == list(expected)


def test_kb_round_trips_through_json(tmp_path):
    kb = KnowledgeBase(
        {
            "Train": [{"trainID": "TR1", "Leave At ": "cafe\N{COMBINING ACUTE ACCENT} 🚂"}],
            "grammar": [{"subject": "I", "relation": "see", "object": "it"}],
            "event": [{"day": datetime.date(2024, 3, 1)}],
            "empty": [],
        }
    )
    (tmp_path / "kb.json").write_bytes(kb.serialize_tables())
    loaded = KnowledgeBase.load(tmp_path / "kb.json")
    assert (loaded.triples, loaded.spans) == (kb.triples, kb.spans)
    assert loaded.serialize_tables() == kb.serialize_tables()


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "no knowledge base"), (b"a,b", "not valid JSON"), (b"[1]", "list of records")],
)
def test_invalid_file_error_names_the_file(tmp_path, content, cause):
    if content:
        (tmp_path / "shop.json").write_bytes(content)
    with pytest.raises(InputError, match=cause) as error:
        KnowledgeBase.load(tmp_path / "shop.json")
    assert "shop.json" in str(error.value)


def test_multiwoz_has_the_papers_triples(real_data, real_multiwoz):
    assert len(real_multiwoz.kb) == 28_483
    name_columns = {
        table: find_name_column(rows) for table, rows in real_multiwoz.kb.tables.items()
    }
    assert name_columns == dict.fromkeys(name_columns, "name") | {
        "hospital": "phone",
        "train": "trainID",
    }
    assert list(KnowledgeBase.load(real_data / "multiwoz" / "db")) == list(real_multiwoz.kb)
