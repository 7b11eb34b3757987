import functools
import hashlib
import http.server
import io
import json
import pathlib
import threading
import zipfile

import pytest

from neural_assistant import Action, InputError
from neural_assistant.data import multiwoz


def build_zip(files, prefix=""):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(prefix + name, content)
            archive.writestr(f"__MACOSX/{prefix}._{name}", b"\0")
    return buffer.getvalue()


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def build_repository_layout(files):
    tables = {f"db/{name}": text for name, text in files.items() if "_db" in name}
    rest = {name: text for name, text in files.items() if "_db" not in name}
    return {"data/MultiWOZ_2.1.zip": build_zip(rest, "MultiWOZ_2.1/"), **tables}


def test_an_action_is_a_change_of_booking_slots(tmp_path, multiwoz_files):
    corpus = multiwoz.load_multiwoz(write_files(tmp_path, multiwoz_files))
    assert {s: [d.id for d in ds] for s, ds in corpus.splits.items()} == {
        "train": ["A.json", "B.json"],
        "dev": ["D.json"],
        "test": ["T.json"],
    }
    unknown, known = corpus.get_split("train")
    assert (unknown.turns[0].actions, unknown.turns[0].state) == (None, None)
    friday, monday = ({"day": day, "people": "2"} for day in ("friday", "monday"))
    booking = [(), (Action("hotel-book", friday),), (), (Action("hotel-book", monday),)]
    assert [turn.actions for turn in known.turns] == booking
    assert known.turns[-1].state == (Action("hotel", {"area": "north", **monday}),)
    assert known.turns[-1].booked == ("otter lodge",)


def test_fingerprint_is_independent_of_file_layout(tmp_path, multiwoz_files):
    files = multiwoz_files
    version_2_0 = {name.replace(".txt", ".json"): text for name, text in files.items()}
    windows = {name: "\ufeff" + text.replace("\n", "\r\n") for name, text in files.items()}
    inner = {"data.json.zip": build_zip({"data.json": files["data.json"]})}
    paths = [
        write_files(tmp_path / "flat", files),
        write_files(tmp_path / "windows", windows),
        write_files(tmp_path / "clone", build_repository_layout(files)),
        write_files(tmp_path / "old", {"a.zip": build_zip(version_2_0, "MULTIWOZ2 2/")}) / "a.zip",
        write_files(
            tmp_path / "inner", inner | {n: t for n, t in files.items() if n != "data.json"}
        ),
    ]
    (fingerprint,) = {multiwoz.load_multiwoz(path).fingerprint for path in paths}
    edited = files | {"data.json": files["data.json"].replace("Booked.", "Done.")}
    assert (
        multiwoz.load_multiwoz(write_files(tmp_path / "edited", edited)).fingerprint != fingerprint
    )


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"data.json": None}, "has no data.json"),
        ({"train_db.json": None}, "has no train_db.json"),
        ({"data.json": '{"D.json": '}, "data.json is not valid"),
        ({"data.json": "[]"}, "maps ids to dialogues"),
        ({"data.json": "[" * 100_000}, "nested too deeply"),
        ({"data.json": '{"D.json": {}, "T.json": {}}'}, "D.json is not a MultiWOZ dialogue"),
        ({"testListFile.txt": "X.json"}, "lists X.json, which is not in"),
        ({"testListFile.txt": "D.json"}, "other split's list"),
        ({"data.json": None, "data.json.zip": "PK"}, "damaged zip"),
        ({"data.json": None, "a/data.json": "{}", "b/data.json": "{ }"}, "one version"),
    ],
)
def test_invalid_corpus_error_names_the_cause(tmp_path, multiwoz_files, changes, cause):
    files = {name: text for name, text in (multiwoz_files | changes).items() if text is not None}
    with pytest.raises(InputError, match=cause):
        multiwoz.load_multiwoz(write_files(tmp_path, files))


@pytest.fixture
def served_corpus(tmp_path, multiwoz_files, monkeypatch):
    """The builder, configured with a loopback server that mocks the official repository."""
    from neural_assistant.data.multiwoz import builder as multiwoz_builder

    root = write_files(tmp_path / "served", build_repository_layout(multiwoz_files))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=root)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        builder = multiwoz_builder.Multiwoz
        contents = {name: (root / name).read_bytes() for name in builder.FILES}
        digests = {n: (len(c), hashlib.sha256(c).hexdigest()) for n, c in contents.items()}
        monkeypatch.setattr(builder, "ROOT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(builder, "FILES", digests)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield root, functools.partial(multiwoz_builder.download_corpus, str(tmp_path / "tfds"))
        server.shutdown()


def test_download_matches_the_directory_and_is_cached(served_corpus):
    root, download = served_corpus
    expected = multiwoz.load_multiwoz(root)
    assert download().splits == expected.splits
    (root / "data" / "MultiWOZ_2.1.zip").unlink()
    assert download().fingerprint == expected.fingerprint


def test_checksum_mismatch_raises_and_can_be_retried(served_corpus):
    root, download = served_corpus
    table = root / "db" / "hotel_db.json"
    original = table.read_text()
    table.write_text(original.replace("north", "south"))
    with pytest.raises(InputError, match=r"hotel_db.*wrong checksum"):
        download()
    table.write_text(original)
    assert len(download().kb) == 18


def test_real_corpus_has_expected_split_sizes_and_checksums(real_data, real_multiwoz):
    from neural_assistant.data.multiwoz.builder import Multiwoz

    turns = [sum(len(d.turns) for d in split) for split in real_multiwoz.splits.values()]
    assert turns == [56_776, 7_374, 7_372]
    for table in multiwoz.TABLES:
        content = (real_data / "multiwoz" / "db" / f"{table}_db.json").read_bytes()
        digest = hashlib.sha256(content).hexdigest()
        assert Multiwoz.FILES[f"db/{table}_db.json"] == (len(content), digest)


@pytest.fixture
def converted_files(multiwoz_files):
    """An invented corpus as version 2.2's converter writes it: every slot is a list."""
    directory = pathlib.Path(__file__).with_name("multiwoz_2_2")
    return multiwoz_files | {file.name: file.read_text() for file in directory.iterdir()}


def test_version_2_2_gives_the_labels_of_plain_strings(tmp_path, converted_files):
    ((_, (search, booking), _),) = multiwoz.load_multiwoz(
        write_files(tmp_path, converted_files)
    ).get_split("train")
    assert (search.actions, search.state) == ((), (Action("hotel", {"area": "west"}),))
    assert booking.actions == (Action("hotel-book", {"day": "monday", "people": "3", "stay": "2"}),)
    assert booking.booked == ("heron house",)


def test_an_added_spelling_in_version_2_2_is_not_an_action(tmp_path, converted_files):
    data = json.loads(converted_files["data.json"])
    log = data["D0.json"]["log"]
    log += json.loads(json.dumps(log[2:]).replace('["monday"]', '["mon", "monday"]'))
    corpus = multiwoz.load_multiwoz(
        write_files(tmp_path, converted_files | {"data.json": json.dumps(data)})
    )
    assert [len(turn.actions) for turn in corpus.get_split("train")[0].turns] == [0, 1, 0]


def test_version_2_4_loads_with_separate_tables(tmp_path, multiwoz_files):
    tables = {f"db/{name}": text for name, text in multiwoz_files.items() if "_db" in name}
    archived = {n.replace(".txt", ".json"): t for n, t in multiwoz_files.items() if "_db" not in n}
    root = write_files(
        tmp_path / "2.4", {"data/MULTIWOZ2.4.zip": build_zip(archived, "MULTIWOZ2.4/")}
    )
    with pytest.raises(InputError, match="copy the db/ directory"):
        multiwoz.load_multiwoz(root)
    expected = multiwoz.load_multiwoz(write_files(tmp_path / "2.1", multiwoz_files))
    assert multiwoz.load_multiwoz(write_files(root, tables)).fingerprint == expected.fingerprint
