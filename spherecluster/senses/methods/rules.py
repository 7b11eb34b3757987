"""How cues combine into a label. `patterns.py` explains the notation.

A sentence is reduced to its cues. IT is the datetime being labelled, TIME is any other, and WORD
is any word outside the lexicon. IT has one of four kinds: BYGONE ("last week"), CLOCK (it has a
time of day), DISTANT (only a month or a year) or DAY. Saved models store kind and rule names.
"""

from typing import NamedTuple

from spherecluster.senses.labels import ADMISSIBLE, INADMISSIBLE, OTHER

KINDS = ("BYGONE", "CLOCK", "DISTANT", "DAY")

PHRASES = {
    "IT": " | ".join(KINDS),
    "PREP": "UNTIL | THROUGH | BY | BEFORE | AFTER | FROM | TO | FOR | IN",
    "SHIFT": "MOVE | RESCHEDULE | POSTPONE",
    # Tokens allowed between a cue and the datetime that it governs: no new clause or opposing cue.
    "NOUN": "WORD | THING | EVENT | PRIVATE",
    "FILLER": "NOUN | PREP | TIME | OUT | AWAY | YOU | SET | GOING",
    "GAP": """(FILLER | (AND | COMMA){1,4} (?= FILLER | IT) (?! YOU) | BE (?<= WORD BE) (?= NOUN)
        | (?<= TO | AWAY | EVENT) ATTEND){0,16}""",
    "NEAR": """(NOUN | PREP | TIME | SET | COMMA | FORMERLY | AND (?= TIME | NOUN)
        | BE (?= NOUN) | WHICH? (BE | WAS) FORMERLY? SET){0,14}""",
    "AUX": "(WILL | BE | HAVE | WAS | BEEN | DO | GOING | TO){0,5}",
    "START": "^ | BREAK | COMMA | AND | IF | THINK",
    "CLOSE": "(?= $ | BREAK | COMMA | AND)",
    "FRONTED": "START (WORD | PREP){0,2} IT (COMMA? PREP? TIME)? (COMMA | BREAK){0,3}",
    "PERSON": "I | WE | YOU",
    "SOMEONE": "PERSON | WORD{1,4}",
    "UNFIT": "BAD | OUT | AWAY | UNABLE",
    "BLOCKED": "AWAY | UNABLE",
    "ENGAGED": """HAVE (WORD | BE){0,3} PRIVATE | BE (IN | ATTEND) WORD{0,3} (EVENT | PRIVATE)
        | BE SET IN WORD? (EVENT | PRIVATE) | HAVE WORD? EVENT (?= UNTIL)""",
    "ELSEWHERE": "(?<! THING | EVENT) (?<! EVENT WILL) (?<! THING WILL) BE IN WORD | REMOTE",
    "HAVE_MEETING": "HAVE (WORD{0,3} EVENT GAP IT | IT WORD? EVENT)",
    "REFUSAL": "UNABLE | CANNOT | DID_NOT ATTEND | AWAY | BAD | LEAVE | RESCHEDULE",
}

# Applied in order before the rules: the last cue that each pattern matches becomes the new cue.
REWRITES = (
    ("(BE | WAS | BEEN | NOT | WILL | I) PERSON? OUT (?! SET)", "AWAY"),
    ("(^ | BREAK | AND | COMMA) OUT (?= PREP? TIME)", "AWAY"),
    ("TAKE (WORD | TIME | AND | COMMA){0,4} OUT", "AWAY"),
    ("(BE | NOT) IN (?= TIME (?! BE) | UNTIL | BREAK | AND | COMMA | $)", "FREE"),
    ("(NOT | NO) (BE | HAVE | WILL | TAKE){0,2} (AWAY | BAD | PRIVATE)", "UNBLOCKED"),
    ("(NOT | CANNOT) (WILL | BE | TO | GOING | WORD){0,3} BACK", "AWAY"),
    (
        "(NOT | NO | CANNOT) (THINK PERSON?)? (WILL | BE | HAVE | GOING | TO | CAN){0,4} FREE",
        "AWAY",
    ),
    ("NOT (GOING TO)? BE IN", "AWAY"),
    ("(NOT | NO) (THINK WORD?)? (WILL | BE | GOING | TO){0,4} (GOOD | WORKS)", "BAD"),
    ("CANNOT (TO | BE){0,2} (ATTEND | DO | IN | WORKS | SET | HAVE | TAKE)", "UNABLE"),
    ("NOT (THINK IF? PERSON?)? (WILL | BE | GOING | TO | CAN){0,5} ATTEND", "UNABLE"),
    ("NOT THINK IF? PERSON WILL? BE? CAN DO", "UNABLE"),
    (
        "NOT (BE | GOING | TO){0,3} (SET | EVENT | (HAVE | BE) (?= (WORD | TIME){0,3} EVENT))",
        "CANCEL",
    ),
    ("NO WORD{0,3} (EVENT | PRIVATE)", "CANCEL"),
    ("NOT TIME AND TIME (WILL | BE)? (WORKS | GOOD | FREE)", "BAD"),  # Neither, nor.
    ("HAVE NOTHING | UNBLOCKED", "FREE"),  # Last, so that it is not negated again.
)


class Rule(NamedTuple):
    """A pattern over cues, and the label of the datetimes that match it."""

    name: str
    label: str
    confidence: float  # A prior probability of `label`, which labelled mentions correct.
    pattern: str


# The first rule that matches gives the label.
_RULES = (
    ("bygone", OTHER, 0.9, "BYGONE"),
    # "If Monday doesn't work" leaves Monday admissible.
    ("supposed", ADMISSIBLE, 0.7, """IF (NOUN | FOR){0,4} IT (AUX | NOT){0,3} UNFIT
        | IF (SOMEONE | THINK){1,2} (AUX | NOT | CANNOT){0,3} (BLOCKED | BAD) GAP IT"""),
    # An exception inverts the clause's label.
    ("away-except", ADMISSIBLE, 0.8, "(BLOCKED | BAD) GAP COMMA? EXCEPT PREP? IT"),
    ("except", INADMISSIBLE, 0.8, "EXCEPT (NOUN | PREP | TIME | AND | COMMA){0,4} IT"),
    ("instead-of", INADMISSIBLE, 0.85, "INSTEAD_OF (NOUN | ATTEND | PREP){0,3} IT"),
    ("not-then", INADMISSIBLE, 0.8, """(^ | COMMA | BREAK | AND | TIME) (NOT | NO TO?)
        (IN | FOR | FROM)? IT (?! WORKS | GOOD)"""),
    ("not-until", ADMISSIBLE, 0.7, "(^ | COMMA | BREAK | AND) NOT UNTIL IT"),
    # The datetime is the subject.
    ("is-bad", INADMISSIBLE, 0.9, """IT (WILL | BE | DO | NOT | NO | GOING TO){1,4} (WORD? BAD
        | OUT | WORD{0,2} AWAY) (?! EVENT) | NOT THINK IT AUX (WORKS | GOOD)
        | IT BE? BAD CLOSE | START IT (BE? NOT | PERSON CANNOT) CLOSE"""),
    ("is-good", ADMISSIBLE, 0.95, """IT (FOR WORD)? ((WILL | BE | DO | NOT){1,3} (GOOD | FREE)
        | (WILL | DO | CAN | BE? GOING TO){0,2} WORKS) | START IT DO CLOSE
        | (COMMA | AND | BREAK) IT PERSON AUX (FREE | CAN | BACK)"""),
    # Moved and cancelled meetings.
    ("moved-to", ADMISSIBLE, 0.85, "SHIFT (GAP | .{0,10}) (TO | UNTIL) IT"),
    ("moved-for", ADMISSIBLE, 0.9, """(BE | BEEN | WAS) SHIFT FOR? IT
        | RESCHEDULE (NOUN | TIME | BE | IN | TO | AND){0,9} FOR WORD{0,3} IT"""),
    ("formerly", INADMISSIBLE, 0.8, """FORMERLY (BE | ATTEND | SET) NEAR IT
        | WAS SET (TO ATTEND)? NEAR IT .* (BREAK | SHIFT | CANCEL) | COMMA (WAS | FORMERLY) IT"""),
    ("moved-from", INADMISSIBLE, 0.85, """SHIFT NEAR FROM IT (?! BE WORD)
        | SHIFT NEAR IT BE? NEAR (TO | UNTIL) TIME"""),
    ("moved-on", ADMISSIBLE, 0.6, """(BE | BEEN) RESCHEDULE NEAR IT
        | SHIFT NEAR (TO | UNTIL) TIME NEAR IT"""),
    ("move-it", INADMISSIBLE, 0.8, """SHIFT IT BE? WORD{0,2} EVENT | (POSTPONE | RESCHEDULE) NEAR IT
        | MOVE WORD{0,2} EVENT (SET FOR)? IT"""),
    ("is-moved", INADMISSIBLE, 0.85, """IT NEAR AUX (BE | BEEN | WAS) (RESCHEDULE | POSTPONE)
        | IT NEAR AUX MOVE (TO | UNTIL | FROM) TIME"""),
    ("cancel-it", INADMISSIBLE, 0.85, "CANCEL NEAR IT"),
    ("is-cancelled", INADMISSIBLE, 0.9, """IT NEAR AUX (BE | BEEN | WAS | NOT) CANCEL
        | IT NEAR CANCEL $"""),
    # Absence and its boundaries: "away until Monday" makes Monday admissible.
    ("thing-away", OTHER, 0.8, "THING (AUX | NOT){0,3} WORD? (BLOCKED | BAD | FREE) GAP IT"),
    ("was-away", OTHER, 0.6, "(WAS | BEEN) AWAY GAP IT"),
    ("out-by", OTHER, 0.7, "AWAY BY IT"),
    ("away-until", ADMISSIBLE, 0.8, """(BLOCKED | ENGAGED | ELSEWHERE) GAP UNTIL IT
        | CANNOT (TO DUE)? GAP UNTIL IT
        | (BLOCKED | ENGAGED) GAP UNTIL TIME (IN | COMMA) IT"""),
    ("back", ADMISSIBLE, 0.85, "BACK (WORD | PREP | FREE | AWAY | WORKS | COMMA | EVENT){0,6} IT"),
    ("away", INADMISSIBLE, 0.95, "AWAY (AND (WILL | BE | NOT | CANNOT | UNABLE){0,3})? GAP IT"),
    ("unable", INADMISSIBLE, 0.9, """UNABLE ATTEND? GAP IT | CANNOT WORD? IT
        | BAD (WORD | FOR | YOU){0,2} IT"""),
    ("take-off", INADMISSIBLE, 0.9, """(TAKE | HAVE) (WORD | TIME | AND | ATTEND){0,4} IT
        (AND TIME)? (WORD? AWAY | OUT) | ^ IT COMMA WORD{0,3} (AWAY | OUT)"""),
    ("free", ADMISSIBLE, 0.9, "FREE GAP IT | (GOOD | WORKS) (WORD | PREP | YOU){0,3} IT"),
    ("leaving", INADMISSIBLE, 0.65, "LEAVE GAP IT | IT AND (PERSON | NOT | AUX){0,3} BACK"),
    ("engaged", INADMISSIBLE, 0.75, "ENGAGED GAP IT | HAVE IT BE? WORD? PRIVATE"),
    ("excuse", INADMISSIBLE, 0.8, """REFUSAL .* HAVE_MEETING | HAVE_MEETING .* REFUSAL
        | BREAK I HAVE_MEETING"""),
    ("have-meeting", INADMISSIBLE, 0.5, "I HAVE_MEETING"),
    ("visiting", ADMISSIBLE, 0.7, "ELSEWHERE GAP IT .* (ATTEND | PROPOSE | FREE | EVENT)"),
    ("elsewhere", INADMISSIBLE, 0.55, "ELSEWHERE GAP IT"),
    ("then-away", INADMISSIBLE, 0.8, """FRONTED (WHICH | SOMEONE) (AUX | NOT | CANNOT){0,3}
        (BLOCKED | ENGAGED | CANCEL)"""),
    ("then-free", ADMISSIBLE, 0.8, "FRONTED SOMEONE AUX (FREE | CAN)"),
    # Proposals, deadlines and the past.
    ("proposed", ADMISSIBLE, 0.9, """PROPOSE (ATTEND | DO | PERSON | HAVE){0,2} GAP IT
        | ^ IT QUESTION"""),
    ("deadline", OTHER, 0.9, "BY IT | DUE BE? GAP IT"),
    ("past", OTHER, 0.8, "(PAST | WAS | DID_NOT) ATTEND? GAP IT"),
    ("distant", OTHER, 0.85, "DISTANT"),
    ("meet", ADMISSIBLE, 0.8, "(ATTEND | CAN PERSON? DO) GAP IT"),
    ("arranged", ADMISSIBLE, 0.8, "SET GAP IT"),
    ("event", ADMISSIBLE, 0.6, "EVENT AUX GAP IT | IT BE? WORD{0,2} EVENT"),
    ("clock", ADMISSIBLE, 0.55, "CLOCK"),
)  # fmt: skip
RULES = tuple(Rule(*rule) for rule in _RULES)
NO_RULE = Rule("none", OTHER, 0.75, "")
