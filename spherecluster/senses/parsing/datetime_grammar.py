"""The grammar of English dates and times. `patterns.py` explains the notation.

A word in angle brackets stands for every number of that shape; see `SHAPES`.
"""

_HOUR = r"(?:[01]?\d|2[0-4])"
_DAY = r"(?:0?[1-9]|[12]\d|3[01])"
_MONTH = r"(?:0?[1-9]|1[0-2])"
_YEAR = r"(?:19|20)\d\d"
_DAY_MONTH = rf"(?:{_MONTH}[-/.]{_DAY}|{_DAY}[-/.]{_MONTH})"

# A token has the first shape whose pattern matches it.
SHAPES = {
    "<hour>": r"0?[1-9]|1[0-2]",
    "<day>": _DAY,
    "<year>": _YEAR,
    "<digits>": rf"{_HOUR}[0-5]\d",
    "<number>": r"\d{1,3}",
    "<nth>": rf"{_DAY}(?:st|nd|rd|th)",
    "<ratio>": r"1:1",
    "<clock>": rf"{_HOUR}(?::[0-5]\d){{1,2}}",
    "<dotted>": rf"{_HOUR}\.[0-5]\d",
    "<fraction>": r"1/[2348]|2/3|3/4|24/7",
    "<date>": rf"(?!\d+\.\d+$){_DAY_MONTH}(?:[-/.](?:\d\d|{_YEAR}))?"
    rf"|{_YEAR}[-/.]{_DAY_MONTH}|{_MONTH}/{_YEAR}",
}

CLASSES = {
    "WEEKDAY": """monday tuesday wednesday thursday friday saturday sunday mondays tuesdays
        wednesdays thursdays fridays saturdays sundays""",
    "SHORT_DAY": "mon tue tues wed weds thu thur thurs fri",
    "MONTH": "january february march april june july august september october november december",
    "SHORT_MONTH": "feb apr jun jul aug sep sept oct nov dec",
    # These are dates only in context; compare "I sat", "may I", "ask Jan".
    "WEAK_DAY": "sat sun",
    "WEAK_MONTH": "may jan mar",
    "NEAR_DAY": """today tomorrow tonight yesterday tonite tomorow tommorow tommorrow tmrw tmr
        todays tomorrows eod cob eow""",
    "HOLIDAY": "christmas xmas thanksgiving easter halloween passover hanukkah diwali juneteenth",
    "NAMED_DAY": """labor labour memorial independence columbus veterans veteran presidents
        president valentine valentines mother mothers father fathers boxing election mlk""",
    "PART": "morning afternoon evening night mornings afternoons evenings nights morn nite daytime",
    "NOON": "noon midnight midday noonish lunchtime dinnertime",
    "PERIOD": "week weekend month quarter year decade century fortnight wk",
    "SEASON": "spring summer fall autumn winter",
    "QUARTER": "q1 q2 q3 q4",
    "UNIT": """minute minutes min mins hour hours hr hrs day days week weeks weekends month months
        quarter quarters year years fortnight""",
    "SPELLED": "one two three four five six seven eight nine ten eleven twelve",
    "TENS": "fifteen twenty thirty forty fifty",
    "ORDINAL": """first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth
        thirteenth fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth
        thirtieth""",
    "WHICH": "this next last coming upcoming following previous past current same",
    "EDGE": "early earlier late later mid",
    "PORTION": "end beginning start middle rest remainder remaining balance most all half part",
    "APOSTROPHE": "'",
    "POSSESSIVE": "'s",
    "AMPM": "am pm a.m a.m. p.m p.m.",
    "ZONE": """est edt et cst cdt ct mst mdt pst pdt pt gmt utc bst cet eastern central mountain
        pacific""",
    "DASH": "- ~ to through thru until till til",
    "TIME_PREP": "at @ around about by before after until till til from between",
    "DATE_PREP": """on in for of by since until till til through thru from before after during over
        between starting beginning""",
    "STATE": "out off free busy away available unavailable back about do",
    "VERB": "is was works work would will should sounds looks suits does doesn't isn't won't 's",
    "OPENER": """and or but so if unless then because as when that which though think guess know
        maybe perhaps actually unfortunately sorry however either""",
    "STOP": """. , ; : ! ? ) ( - " <break>""",
    "FUNCTION": """i we you he she they it on in at for with to from instead please sharp ok okay
        today tomorrow tonight yesterday this next last the due until after before""",
    "SUBJECT": "i we he she they is are 'm 're can can't cannot will won't",
    "MOVE": """move moved moving reschedule rescheduled rescheduling change changed changing push
        pushed pushing postpone postponed postponing shift shifted switch switched bump bumped""",
}

# Every datetime has a word of these classes near its start, so most text is skipped quickly.
_ANCHOR_CLASSES = """WEEKDAY SHORT_DAY MONTH SHORT_MONTH WEAK_DAY WEAK_MONTH NEAR_DAY HOLIDAY
    PART NOON PERIOD SEASON QUARTER UNIT AMPM ORDINAL SPELLED"""
CLASSES["ANCHOR"] = " ".join(
    [
        *map(CLASSES.__getitem__, _ANCHOR_CLASSES.split()),
        *SHAPES,
        "now time present holidays weekdays weeknights",
    ]
)

RULES = {
    "ENDS": "(?= STOP | FUNCTION | VERB | OPENER | WEEKDAY | $)",  # No noun follows a number.
    "DOT": "((?<= SHORT_DAY | WEAK_DAY | SHORT_MONTH | WEAK_MONTH) '.')?",  # Not a full stop.
    "COUNT": """<hour> | <day> | <number> | SPELLED | TENS SPELLED? | a? (few | couple of?)
        | several | a | an""",
    "NTH": "<nth> | (TENS '-'?)? ORDINAL",
    "DAY_NUMBER": "NTH | (<hour> | <day>) (?! AMPM | UNIT)",
    "YEAR": "(',' | of | in | '-' | '/')? <year>",
    "ANY_MONTH": "MONTH | (SHORT_MONTH | WEAK_MONTH) DOT",
    "ANY_DAY": "WEEKDAY | SHORT_DAY | WEAK_DAY",
    # Times of day.
    "HOUR": "<hour> | SPELLED ('-'? TENS SPELLED?)?",
    "NUMERAL": "<clock> | <dotted> | <digits> | HOUR",
    "SUFFIX": "AMPM | o APOSTROPHE clock | oclock | noon | '-'? ish | in the PART",
    "IN_ZONE": """'(' (ZONE time? | _ time) ')' | ZONE ((standard | daylight)? time)?
        | (_ | our | my | your) time""",
    "EXACT_TIME": """NUMERAL SUFFIX | <clock> (a (?= STOP | DASH | $) | p)? | <hour> p ENDS
        | NOON | lunch time | mid night | (?<= TIME_PREP | for | is) <digits> (hours | hrs)""",
    "TIME": """((half | quarter) past)? (NUMERAL SUFFIX? DASH EXACT_TIME
        | EXACT_TIME (DASH NUMERAL ENDS)? | (?<= between) NUMERAL and EXACT_TIME) IN_ZONE?""",
    "BARE_TIME": """(?<= TIME_PREP) (<hour> | <dotted>)
            ((DASH | or | and) (<hour> | <dotted>))? (IN_ZONE | ENDS)
        | (?<= at | until | till | from) HOUR (DASH HOUR)? (?! in | for | to | the | '-') ENDS
        | (?<= at | until) <digits> (?= '.' | '?' | NEAR_DAY | on | $)
        | (?<= between | from) <digits> (DASH | and) <digits> (?= '.' | '?' | on | $)
        | <hour> (DASH <hour>)? (?= works | NEAR_DAY | on ANY_DAY)""",
    # Days.
    "CALENDAR_DAY": """ANY_MONTH ('-' | '/' | the)? DAY_NUMBER
            ((DASH | and | or | '&' | ',' (and | or)?) the? DAY_NUMBER (?! ANY_MONTH)){0,6} YEAR?
        | the? ((<hour> | <day> | NTH) (DASH | and) the?)?
            (NTH (day? of)? | (<hour> | <day>) (of | '-' | '/')?)
            (MONTH | SHORT_MONTH | jan | mar | may (ENDS | (?= <year> | '/')))
            (?! DOT (<nth> | <day>)) (YEAR | '-' <hour>)?
        | <date> (DASH (<hour> | <day> | <fraction>) ENDS)?
        | <fraction> DASH <date> | (?<= on | until | through | thru) <fraction> ENDS""",
    "NTH_DAY": """(the <nth> | (?<= on | until) the NTH | (?<= DATE_PREP) <nth>)
            ((DASH | and | or | ',') the? <nth>){0,6} (ENDS | (?= PART | DASH))
        | the? NTH day? of (the month | WHICH month)""",
    "NAMED_WEEKDAY": """WEEKDAY | SHORT_DAY | (?<= DATE_PREP | WHICH | STATE | '-' | '/') WEAK_DAY
        | WEAK_DAY (?= DOT ','? (<date> | <nth> | <clock> | PART | ANY_MONTH | <hour> AMPM)
            | works | (DASH | and | or | '/') ANY_DAY | at <hour> | is (STATE | good | fine | bad))
        """,
    "DAY": """(the? WHICH{1,2} | that | the NTH)? NAMED_WEEKDAY (('-' | '/' | and | or) WEAK_DAY)?
            (DOT ','? (CALENDAR_DAY | the NTH (?! _) | <nth> | <fraction> | <day> ENDS))?
        | (the day (after | before))? NEAR_DAY | CALENDAR_DAY | NTH_DAY
        | (HOLIDAY | new (year POSSESSIVE? | years)) (eve | day | weekend)? <year>?
        | NAMED_DAY (POSSESSIVE | APOSTROPHE)? day weekend? | (good | black) friday
        | the (next | following | previous) (day | PART) | the day (after | before) ENDS""",
    # Longer periods.
    "KIND": "fiscal | calendar | school | business | work | working",
    "INTERVAL": """(the? WHICH{1,2} | that) KIND? PERIOD | (this | next | last) (SEASON | HOLIDAY)
        | (this | last | that | any other? | one) PART
        | the? ((WHICH COUNT | COUNT WHICH) KIND? UNIT | (next | coming) UNIT)
        | (the? WHICH)? (MONTH | SHORT_MONTH)
            (DOT YEAR | (APOSTROPHE | '-') (<hour> | <number>))?
        | WEAK_MONTH DOT YEAR | (?<= DATE_PREP | EDGE | next | last) WEAK_MONTH
        | the? (NTH | last) quarter YEAR? | QUARTER YEAR? | SEASON YEAR | NTH century
        | the (weekend | holidays | summer) | (?<! _ | a) weekend ENDS | weekdays | weeknights
        | (?<= in | during | do | try) the? (PART | SEASON) ENDS
        | (?<= for | in | during) the (day | PERIOD | PART) ENDS
        | the week after next | week (<hour> | <day> | <number>) ENDS
        | (year | month) '-'? (end | to '-'? date) | (fiscal | calendar) year <year>?
        | (?<= DATE_PREP | than | year | to | and | or) <year> (ENDS | (?= DASH))
        | (?<! '-') <year> (DASH <year> | '-'? QUARTER | s | (?= or later))""",
    "OFFSET": """COUNT UNIT (ago | later | from now | (from | before | after) DAY)
        | (in | within) (about | half)? COUNT KIND? UNIT
        | right now | (?<= back | between | from | until) now | at present""",
    "PREFIX": """EDGE ('-' | in | on)? | (the | a)? (EDGE | NTH | last)? PORTION of
        | the? (NTH | last)? COUNT? (week | weeks | weekend | month | PART | ANY_DAY)
            (of | after | before | starting on? | beginning on? | commencing | ending)
        | the? (NTH | last) COUNT? (week | weeks | weekend | ANY_DAY) in | all day on?""",
    "CORE": """PREFIX{0,2} (DAY | INTERVAL | TIME)
        | PREFIX (the (day | week | month | year) | the? PART)
        | the? end of (day | week | month | year)
        | all (week | morning | afternoon) | OFFSET | BARE_TIME""",
    # Suffixes of a day that are not datetimes alone: "Friday morning", "Tuesday 2-4".
    "TAIL": """DOT ((EDGE '-'?)? PART | AMPM | (in | during) the (PART | AMPM) | all day
        | ','? (?! TIME) (from | between)? <hour> (DASH | and) <hour> ENDS)""",
    "DATETIME": "(?= [^_]{0,5} ANCHOR) CORE TAIL{0,2}",
    # Connectors between two datetimes of one mention.
    "LIST": "DOT ')'? (','? (and | or | '&' | '+' | and '/' or) (on | at | from)? | '/' | ',')",
    "JOIN": """LIST | DOT ')'? ','? ('(' | '-' '-' | on | from | between | after | before | of
        | (DASH | (starting | beginning)? at | '@')? (about | around | approximately)?)""",
    # Context that determines whether a mention is split in two.
    "PREDICATE": "VERB | i | we | he | she",
    "OPEN_CLAUSE": "SUBJECT ((?! STOP | OPENER) .)* $",
    "MOVED_FROM": "MOVE (((?! to | until | '.' | ';' | but) .)* from | (the | our | my)?) $",
    "MOVED_TO": "MOVE ((?! from | '.' | ';' | but) .)* to $",
}
