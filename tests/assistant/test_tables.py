import csv
import io
import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from neural_assistant import InputError, KnowledgeBase
from neural_assistant.formats.limits import MAX_CELL_CHARACTERS

CLEAN = "name,phone number,postcode\nCafé Noir,01223 456,00501\nZoë,,08001\nMill,07700 9,\n"
RECORDS = [
    {"name": "Café Noir", "phone number": "01223 456", "postcode": "00501"},
    {"name": "Zoë", "phone number": None, "postcode": "08001"},
    {"name": "Mill", "phone number": "07700 9", "postcode": None},
]
HEADER, BODY = CLEAN.split("\n", 1)
CSV_VARIANTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "declared separator": "sep=|\n" + CLEAN.replace(",", "|"),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "blank rows": "\n,,\n" + CLEAN.replace("\n", "\n\n , ,\n"),
    "title": "Our shops\n" + CLEAN,
    "padded title": "Our shops,,\n,,\n" + CLEAN,
    "title with a comma": "Shops, 2024\n" + CLEAN.replace(",", ";"),
    "notes above": "Shops\nExported,2024-03-01\n\n" + CLEAN,
    "header spelling": " NAME ,Phone\xa0 Number ,Postcode\n" + BODY,
    "spaces": CLEAN.replace(",", " , "),
    "margins": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "short rows": CLEAN.replace(",\n", "\n"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "guarded zeros": CLEAN.replace("00501", '="00501"'),
    "repeated header": CLEAN.replace("Mill", HEADER + "\nMill"),
    "row numbers": "".join(
        f"{n},{row}\n" for n, row in zip(["", 0, 1, 2], CLEAN.splitlines(), strict=True)
    ),
}


@pytest.fixture
def load_table(tmp_path):
    def write_and_load(content, name="shop.csv", encoding=None):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return KnowledgeBase.load(tmp_path / name, encoding)

    return write_and_load


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_give_the_same_records(load_table, variant):
    assert load_table(CSV_VARIANTS[variant]).tables == {"shop": RECORDS}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_non_utf8_file_requires_an_encoding(load_table, encoding):
    with pytest.raises(InputError, match=r"shop.csv, line \d: .* give its encoding"):
        load_table(CLEAN.encode(encoding))
    assert load_table(CLEAN.encode(encoding), encoding=encoding).tables == {"shop": RECORDS}
    with pytest.raises(InputError, match="unknown encoding 'ansi-ish'"):
        load_table(CLEAN, encoding="ansi-ish")


@pytest.mark.parametrize(
    ("text", "records"),
    [
        ("name;price\nMug;1,50\n", [{"name": "Mug", "price": "1,50"}]),
        ("name,tags\nMug,a;b;c\n", [{"name": "Mug", "tags": "a;b;c"}]),
        ("name\nMug; tall\nCup\n", [{"name": "Mug; tall"}, {"name": "Cup"}]),
        ('name,2024\n"Mug,\n""tall""",3\n', [{"name": 'Mug, "tall"', "2024": "3"}]),
    ],
)
def test_punctuation_inside_cells_is_not_a_separator(load_table, text, records):
    assert load_table(text).tables == {"shop": records}


@given(
    st.lists(st.lists(st.text('a0é,;|" \n', max_size=6), min_size=3, max_size=3), min_size=1),
    st.sampled_from(",;\t"),
)
def test_csv_writer_output_round_trips(tmp_path_factory, rows, separator):
    names, text = ["name", "a", "b", "c"], io.StringIO()
    rows = [[f"row{i}", *row] for i, row in enumerate(rows)]
    csv.writer(text, delimiter=separator).writerows([names, *rows])
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(text.getvalue().encode())
    cells = [[" ".join(cell.split()) or None for cell in row] for row in rows]
    assert [list(r.values()) for r in KnowledgeBase.load(path).tables["written"]] == cells


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "name,city\nMug,Oslo\n\nCup, tall,Rome\n", "row 4: 'Rome' .* quote any cell"),
        ("a.csv", "Shops, all\n" + CLEAN, "row 2: .* delete the rows above"),
        ("a.csv", "name,Name \nx,y\n", "row 1: two columns .* rename one"),
        ("a.csv", "Mug,1.50\nCup,2.00\n", "row 1: '1.50' looks like a value"),
        ("a.csv", "a,b;c\nd,e;f\n", "row 1: both ',' and ';' .* sep=,"),
        ("a.csv", 'name,city\n"Mug,Oslo\nCup,Rome\n', "row 2: a quotation mark is not closed"),
        ("a.csv", "name,mass\n,(kg)\nMug,1\n", "row 2: this looks like units"),
        ("a.csv", "name,stock\nMug,1\nTotal,1\n", "row 3: this looks like totals"),
        ("a.csv", b"name\nMug\nCaf\xe9\n", "line 3: not UTF-8"),
        ("a.csv", "\n", "is empty"),
        ("a.csv", "name,city\n", "has no records"),
        ("a.csv", "subject,relation,object\nMug,,red\n", "row 2: a triple needs"),
        ("a.jsonl", '{"a": 1}\n\n{"a": \n', "line 3: not valid JSON"),
        ("a.jsonl", '{"a": "\\ud83d"}', "line 1: .* half of a character"),
        ("a.json", '{"a": 1}\n{"a": 2}', r"line 2.* \.jsonl"),
        ("a.xlsx", b"PK\3\4", "save each of its sheets as CSV"),
        ("a.pdf", "x", "unsupported extension"),
    ],
)
def test_input_error_names_the_file_row_and_fix(load_table, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        load_table(content, name)


@pytest.mark.parametrize("excess", [1, 1_000_000])
def test_cell_length_is_limited(load_table, excess):
    text = "name;text\nMug;" + "x" * MAX_CELL_CHARACTERS
    assert len(load_table(text)) == 3
    with pytest.raises(InputError, match=r"shop.csv: row 2: .*limit .*10,000"):
        load_table(text + "x" * excess)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl", ".json"])
def test_triples_are_grouped_into_records_losslessly(load_table, suffix):
    header = ("Subject", "RELATION", "object")
    triples = [
        ("Mug", "Colour", "red"),
        ("Q1", "name", "Oslo"),
        ("Mug", "table", "product"),
        ("Mug", "colour", "blue"),
        ("Mug", "colour", "red"),
        ("Mug", "table", "gift"),
        ("Cup", "name", "Cup"),
    ]
    objects = [dict(zip(header, triple, strict=True)) for triple in triples]
    text = {
        ".csv": "\n".join(map(",".join, [header, *triples])),
        ".tsv": "\n".join(map("\t".join, [header, *triples])),
        ".jsonl": "\n".join(map(json.dumps, objects)),
        ".json": json.dumps(objects),
    }
    mug = {"name": "Mug", "colour": ["red", "blue"]}
    assert load_table(text[suffix], "facts" + suffix).tables == {
        "product": [mug],
        "gift": [mug],
        "facts": [{"subject": "Q1", "name": "Oslo"}, {"name": "Cup"}],
    }


def test_directory_gives_a_table_per_file(tmp_path):
    files = {"shop.CSV": CLEAN, "train.jsonl": '{"trainID": "T1"}', "README.md": "Tables."}
    for name, text in (files | {"shop.xlsx": "", "~$other.xlsx": ""}).items():
        (tmp_path / name).write_bytes(text.encode())
    assert KnowledgeBase.load(tmp_path).tables == {"shop": RECORDS, "train": [{"trainID": "T1"}]}
    for name, message in [("train.csv", "repeats the table 'train'"), ("staff.xlsx", "as CSV")]:
        (tmp_path / name).write_bytes(CLEAN.encode())
        with pytest.raises(InputError, match=message):
            KnowledgeBase.load(tmp_path)
