import re

UNSAFE_TEXT = "<script>&</script> \x1b[2J\x9b\u202e [red]I'm out Friday\r"


def test_html_escapes_the_text(model):
    report = model.report([UNSAFE_TEXT])
    for page in report.to_html(), report._repr_html_():
        assert "&lt;script&gt;&amp;" in page
        assert "<script" not in page
        assert '<mark class="inadmissible">Friday<small>inadmissible' in page


def test_terminal_text_is_escaped_and_includes_labels(model):
    rendered = str(model.report([UNSAFE_TEXT]))
    assert rendered.isprintable()
    assert re.search(r"\\x1b\[2J.*\[red]I'm out \[Friday\|inadmissible \d+%]", rendered)


def test_least_sure_sorts_by_ascending_probability(model, sentences):
    report = model.report(["No dates.", *sentences[:50]])
    lowest = [
        min(mention.probability for mention in row.mentions) for row in report.least_sure(5).rows
    ]
    all_probabilities = sorted(
        min(mention.probability for mention in row.mentions) for row in report.rows if row.mentions
    )
    assert lowest == all_probabilities[:5]
