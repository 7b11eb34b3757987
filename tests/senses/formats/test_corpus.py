import gzip
import json
import mailbox
from email.message import EmailMessage

import pytest

from spherecluster.senses import read_corpus, read_labels

LINES = ["From Monday I\u2019m away.", "Date: Friday works."]
REPLY = "I\u2019m out Friday.\nFrom Monday I am free."


def build_message(body, subtype="plain", **options):
    mail = EmailMessage()
    mail["From"], mail["Subject"] = "a@example.com", "Re: Tuesday"
    mail["Date"] = "Mon, 1 Jan 2029 09:00:00 +0000"
    mail.set_content(body, subtype, **options)
    return mail


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\n \n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_reads_plain_and_gzipped_text(tmp_path, newline, encoding):
    content = newline.join(LINES).encode(encoding)
    (tmp_path / "a.txt").write_bytes(content)
    (tmp_path / "deeper").mkdir()
    (tmp_path / "deeper/b.txt.gz").write_bytes(gzip.compress(content))
    (tmp_path / ".DS_Store").write_bytes(b"\0\xff")
    assert list(read_corpus(tmp_path)) == LINES * 2


@pytest.mark.parametrize(
    "quoted",
    [
        "> Does Tuesday work?",
        "On Mon, Jan 1, 2029 at 9:00 AM Planning Office <\nb@example.com> wrote:\n\n> Tuesday?",
        "On 1 Jan 2029, Planning wrote:\nDoes Tuesday work?",
        "-----Original Message-----\nDoes Tuesday work?",
        "From: Planning\nSent: Monday\nTo: Sales\n\nDoes Tuesday work?",
        "Planning\n01/01/2029 09:00 AM\nTo: Sales\ncc:\n\nDoes Tuesday work?",
    ],
)
@pytest.mark.parametrize(("name", "newline"), [("1.", b"\r\n"), ("one.eml", b"\r")])
def test_quoted_replies_are_removed(tmp_path, quoted, name, newline):
    mail = build_message(f"{REPLY}\n\n{quoted}", charset="cp1252", cte="quoted-printable")
    mail.add_alternative("<p>Not this copy</p>", "html")
    mail.add_attachment("The invoice is due Sunday.", filename="notes.txt")
    (tmp_path / name).write_bytes(mail.as_bytes().replace(b"\n", newline))
    assert list(read_corpus(tmp_path)) == [REPLY]


def test_wrapped_text_can_be_read_by_paragraph(tmp_path):
    (tmp_path / "a.txt").write_text("I am out\non Friday.\n\nBye.\n")
    (tmp_path / "b.jsonl").write_text('{"text": "One"}\n{"text": "Two"}\n')
    texts = list(read_corpus(tmp_path, paragraphs=True))
    assert texts == ["I am out\non Friday.", "Bye.", "One", "Two"]


def test_answers_between_quotes_are_kept(tmp_path):
    body = "On Monday, Planning wrote:\n> Tuesday?\nNot Tuesday.\n> Friday?\nFriday works."
    (tmp_path / "a.eml").write_bytes(build_message(body).as_bytes())
    assert list(read_corpus(tmp_path)) == ["Not Tuesday.\n\nFriday works."]


def test_reads_plain_and_gzipped_mbox(tmp_path):
    page = "<style>p {}</style><p>Q&amp;A is <b>Friday</b></p><blockquote>Tuesday?</blockquote>"
    mailbox_file = mailbox.mbox(tmp_path / "inbox")
    for mail in build_message(REPLY), build_message(page, "html"):
        mailbox_file.add(mail)
    mailbox_file.close()
    (tmp_path / "old.mbox.gz").write_bytes(gzip.compress((tmp_path / "inbox").read_bytes()))
    assert list(read_corpus(tmp_path)) == [REPLY, "Q&A is Friday"] * 2


def test_many_shallow_json_values_are_accepted(tmp_path):
    (tmp_path / "a.jsonl").write_text(json.dumps({"text": "[" * 500, "ids": [[{}]] * 500}))
    assert list(read_corpus(tmp_path)) == ["[" * 500]


def test_unknown_charset_is_decoded_as_utf8(tmp_path):
    (tmp_path / "a.eml").write_text("Content-Type: text/plain; charset=unknown-8bit\n\nFriday")
    assert list(read_corpus(tmp_path)) == ["Friday"]


@pytest.mark.parametrize(
    ("name", "content", "error_pattern"),
    [
        ("a.txt", "caf\u00e9".encode("cp1252"), "a.txt is not UTF-8"),
        ("a.txt", "Friday".encode("utf-16-le"), "a.txt contains NUL.* is not UTF-8"),
        ("a.eml", "To: a\n\nFriday".encode("utf-16"), "a.eml contains NUL"),
        ("a.gz", gzip.compress(b"Friday\n" * 99)[:-9], "a.gz is not a complete gzip"),
        ("a.jsonl", b'{"text": "Friday"}\n{"text"', "line 2: expected one JSON object"),
        ("a.jsonl", b'{"body": "Friday"}', 'line 1: expected an object with a "text"'),
        pytest.param("a.jsonl", b"[" * 10**5, "line 1: .*nested more than 100", id="unclosed"),
        pytest.param(
            "a.jsonl",
            b'{"text": "Friday", "id": ' + b"[" * 100 + b"]" * 100 + b"}",
            "line 1: .*nested more than 100",
            id="deep field",
        ),
        pytest.param(
            "a.eml",
            b"Content-Type: message/rfc822\n\n" * 2000,
            "message 1: MIME parts nested",
            id="deep mail",
        ),
    ],
)
def test_unreadable_file_raises_with_its_name(tmp_path, name, content, error_pattern):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=error_pattern):
        list(read_corpus(tmp_path / name))


@pytest.mark.parametrize(
    ("mentions", "error_pattern"),
    [
        ([{"start": 0, "end": 9, "label": "other"}], "line 1: the span 0:9"),
        ([{"start": 0, "end": 6}], "line 1: expected .* label"),
        ([], "no labelled mentions"),
    ],
)
def test_invalid_labels_raise_with_their_line(tmp_path, mentions, error_pattern):
    (tmp_path / "labels").write_text(json.dumps({"text": "Friday", "mentions": mentions}))
    with pytest.raises(ValueError, match=error_pattern):
        read_labels(tmp_path / "labels")
