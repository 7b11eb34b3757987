"""The fixed English sentences about actions, rendered only from proposals and handler results."""

from collections.abc import Sequence
from typing import NamedTuple

from neural_assistant.dialogue.actions import Execution, Proposal
from neural_assistant.kb.index import split_label
from neural_assistant.kb.values import DAYS

NO_INFORMATION = "I am sorry, I do not have that information."
NO_EXECUTIONS = "I have not booked or ordered anything."
CANNOT_CANCEL = "I am sorry, I cannot cancel a booking or an order."
NOT_EXECUTED = "I have not done that yet."
UNKNOWN_ACTION = "I am sorry, I cannot do that."
ACKNOWLEDGEMENT = "OK, I will not do that."
ANSWER_YES_OR_NO = 'Please answer "yes" or "no".'
ANYTHING_ELSE = "Is there anything else I can help you with?"
YOU_ARE_WELCOME = "You are welcome."
RESUME_HINT = "Let me know if you would still like that."
RETRY_HINT = 'Please check before you repeat it. To repeat it, say "try again".'

# How a booking's arguments are phrased, in sentence order. Others are listed as "name: value".
_BOOKING_PHRASES = {
    "departure": "from {}",
    "destination": "to {}",
    "people": "for {} people",
    "day": "on {}",
    "stay": "for {} nights",
    "time": "at {}",
    "leaveat": "leaving at {}",
    "arriveby": "arriving by {}",
}
_SINGULAR_PHRASES = {"for 1 people": "for 1 person", "for 1 nights": "for 1 night"}
_BOOKING_OBJECTS = {"restaurant": "a table at", "hotel": "a stay at"}
_ARGUMENT_NOUNS = {
    "people": "number of people",
    "stay": "number of nights",
    "leaveat": "departure time",
    "arriveby": "arrival time",
}


class _Description(NamedTuple):
    verb: str
    participle: str
    object: str  # The action, its record and every argument.


def join_phrases(phrases: Sequence[str], conjunction: str = "and") -> str:
    """Returns `phrases` as "a, b and c"."""
    return f" {conjunction} ".join(filter(None, [", ".join(phrases[:-1]), *phrases[-1:]]))


def render_record(proposal: Proposal) -> str:
    """Returns the record's name, with the cells that separate it from records of the same name."""
    name, *cells = proposal.record_key or [""]
    pairs = zip(proposal.key_columns[1:], cells, strict=True)
    return name + _render_pairs([(column, cell or "none") for column, cell in pairs])


def _render_pairs(pairs: Sequence[tuple[str, str]]) -> str:
    return (
        f" ({', '.join(f'{split_label(name)}: {text}' for name, text in pairs)})" if pairs else ""
    )


def _describe_proposal(proposal: Proposal) -> _Description:
    words, record = split_label(proposal.action.name).split(), render_record(proposal)
    arguments = {
        name: text.capitalize() if text in DAYS else text
        for name, text in proposal.action.arguments.items()
    }
    if len(words) != 2 or "book" not in words:
        target = f" for {record}" if record and record not in arguments.values() else ""
        text = f'"{" ".join(words)}"{target}{_render_pairs([*arguments.items()])}'
        return _Description("submit", "submitted", text)
    noun = words[1 - words.index("book")]
    if record and record not in arguments.values():
        phrases = [_BOOKING_OBJECTS.get(noun, noun), record]
    else:
        phrases = ["an" if noun[0] in "aeiou" else "a", noun]
    for name, template in _BOOKING_PHRASES.items():
        if name in arguments:
            phrase = template.format(arguments.pop(name))
            phrases.append(_SINGULAR_PHRASES.get(phrase, phrase))
    return _Description("book", "booked", " ".join(phrases) + _render_pairs([*arguments.items()]))


def render_read_back(
    proposals: Sequence[Proposal], earlier: Sequence[Execution], is_amendment: bool
) -> str:
    """Renders the question that asks the user to confirm.

    Args:
        proposals: Exactly what the handlers will get if the user agrees.
        earlier: Calls that are or may be in effect, and that the user may expect to be replaced.
        is_amendment: Whether `proposals` look like a change to one of `earlier`.

    Returns:
        A warning about `earlier`, then a question with each action, its record and every argument.
    """
    clauses = [f"{d.verb} {d.object}" for d in map(_describe_proposal, proposals)]
    sentences = [render_execution(execution, is_earlier=True) for execution in earlier]
    is_retry = all(any(map(e.proposal.is_same_call, proposals)) for e in earlier)
    if earlier and is_retry:
        sentences.append("If it did, this will be a second one. Shall I try again to")
    elif earlier:
        warning = "I cannot change that, so this would be in addition. " if is_amendment else ""
        sentences.append(f"{warning}Shall I also")
    return f"{' '.join(sentences) or 'Shall I'} {', and '.join(clauses)}?"


def render_not_executed(proposal: Proposal) -> str:
    """Returns the statement that no handler was called for `proposal`."""
    description = _describe_proposal(proposal)
    return f"I have not {description.participle} {description.object}."


def render_no_handler(proposal: Proposal) -> str:
    """Returns the statement that `proposal` is complete but has no handler."""
    description = _describe_proposal(proposal)
    return f"I am not set up to {description.verb} {description.object}, so I have not done that."


def render_execution(execution: Execution, is_earlier: bool = False) -> str:
    """Renders the result of a handler call.

    Args:
        execution: The call.
        is_earlier: Whether it was made in an earlier turn.

    Returns:
        A statement of success, failure or an unknown outcome, and each value under its own name.
    """
    (verb, participle, text), attempt = _describe_proposal(execution.proposal), execution.attempt
    if attempt.is_unknown or attempt.outcome is None:
        return f"I tried to {verb} {text}, but an error occurred, so I do not know if it worked."
    if attempt.succeeded:
        statement = f"I have {'already ' * is_earlier}{participle} {text}."
    else:
        statement = f"I am sorry, I could not {verb} {text}."
    values = attempt.outcome.values.items()
    return statement + "".join(
        f" {(split_label(name) or name).capitalize()}: {value.removesuffix('.')}."
        for name, value in values
        if value
    )


def render_status(executions: Sequence[Execution]) -> str:
    """Returns the result of every call in effect or possibly so, and of a last one that failed."""
    reported = [e for e in executions if e.is_in_effect or e is executions[-1]]
    sentences = [render_execution(execution, is_earlier=True) for execution in reported]
    if not any(execution.is_in_effect for execution in executions):
        sentences.append(NO_EXECUTIONS)
    return " ".join(sentences)


def _render_argument_noun(name: str) -> str:
    return f"the {_ARGUMENT_NOUNS.get(name, split_label(name))}"


def render_missing_arguments(names: Sequence[str]) -> str:
    """Returns the request for the arguments in `names`."""
    return f"Please tell me {join_phrases(list(map(_render_argument_noun, names)))}."


def render_invalid_argument(name: str, text: str, requirement: str) -> str:
    """Returns the request to correct argument `name`, whose value `text` fails `requirement`."""
    noun = _render_argument_noun(name)
    return f'I cannot use "{text}": {noun} must be {requirement}. What should it be?'


def render_omitted_phrases(phrases: Sequence[str]) -> str:
    """Returns the warning that the handler would not get `phrases` of the user's message."""
    quoted = [f'"{phrase}"' for phrase in phrases]
    return f"Note that this request leaves out {join_phrases(quoted)}."


def render_record_question(
    noun: str, candidates: Sequence[Proposal] = (), unknown_name: str = ""
) -> str:
    """Renders the question that asks which record an action applies to.

    Args:
        noun: What a record of the table is called.
        candidates: The records to offer, if any.
        unknown_name: A name that the user gave and the KB lacks.

    Returns:
        The question.
    """
    prefix = f'I cannot find "{unknown_name}". ' if unknown_name else ""
    if candidates:
        options = join_phrases(list(map(render_record, candidates)), "or")
        return f"{prefix}Which {noun} do you mean: {options}?"
    return f"{prefix}Which {noun} do you mean? Please tell me its name."
