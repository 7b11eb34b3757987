"""The templates of the examiner's questions. The dialogue generator shares none of them.

Each set of templates is one string, separated by "|". Dev and test take alternate templates.
"""

from neural_assistant.errors import InputError

TEMPLATES = {
    "search": """I'm trying to find {x}. | Could you point me to {x}? | Do you know of {x}?
        | Hi there, I'm after {x}. | Please suggest {x}. | We're visiting soon and would like {x}.
        | Hello! I need {x}, please. | Have you got {x} on your list? | Can you look up {x} for me?
        | I was hoping you could recommend {x}. | My family and I want {x}. | Find me {x}, please.
        | Good morning. Is there {x}? | I'm new in town and looking for {x}. | I'd like {x}.
        | Any chance of {x}?""",
    "count": """How many {x} are there? | Can you tell me how many {x} you have?
        | How many {x} do you know of? | I'm wondering how many {x} there are.
        | What is the number of {x}? | How many {x} can I choose from?""",
    "add": """It should be {x}. | I'd prefer one {x}. | One {x}, please. | Make it one {x}.
        | I'm hoping for something {x}. | Something {x} would suit us. | I need one {x}.
        | Do you have one {x}?""",
    "follow_up": """Any is fine, please pick one. | I don't mind. Which one do you recommend?
        | I have no other preference. Just suggest one. | That doesn't matter to me. Choose for me.
        | Whichever you think is best. Can you give me one? | I'm not fussy, so recommend one.""",
    "about": """I'd like to know about {x}. | What can you tell me about {x}?
        | I'm looking for a place called {x}. | Do you have any details on {x}?
        | A friend mentioned {x}. Do you know it? | Hello, can you find {x} for me?
        | Could you look up {x}? | I need some information on {x}, please.""",
    "instead": """Actually, tell me about {x} instead. | On second thought, I'm interested in {x}.
        | Sorry, I meant {x}. | Forget that one. What about {x}?""",
    "insist": """I only want to know about {x}. | It's {x} that I'm asking about.
        | The name is {x}. Do you have it? | Just {x}, please. Is it listed?""",
    "named": """What is the {field} of {x}? | Could I get the {field} for {x}?
        | I need the {field} for {x}, please. | Hi, do you have the {field} of {x}?
        | Please give me {x}'s {field}. | I'm going to {x}. What's their {field}?
        | Can you look up {x} and tell me its {field}? | Would you tell me the {field} of {x}?""",
    "discussed": """What's their {field}? | May I have the {field}? | And the {field}, please?
        | Great. Do you know its {field}? | Could you give me the {field} for that one?
        | Thanks. I just need the {field}. | Sounds good. What is the {field}?
        | Please tell me their {field}.""",
    # Field-specific questions, where {x} is a name or "it".
    "phone": """What number do I call to reach {x}? | How can I get {x} on the phone?
        | Is there a phone number for {x}? | I want to ring {x}. What's the number?""",
    "address": """What address is {x} at? | Which street address will I find {x} at?
        | Do you have an address for {x}? | I need to get to {x}. What's the address?""",
    "postcode": """What postcode is {x} in? | Which postcode should I use for {x}?
        | Is there a postal code for {x}? | I need a post code for {x}.""",
    "area": """What part of town is {x} in? | Which area is {x} located in?
        | In which area will I find {x}? | Which side of town is {x} on?""",
    "pricerange": """How expensive is {x}? | What price range is {x} in?
        | What are the prices like at {x}? | How pricey is {x}?""",
    "stars": """How many stars does {x} have? | What star rating has {x} got?
        | How many stars is {x} rated? | How many stars has {x} been given?""",
    "parking": """Does {x} have free parking? | Does {x} offer parking?
        | Do you know if {x} has parking? | I'm driving. Does {x} come with free parking?
        | Can you check whether {x} includes parking? | Will {x} have parking for my car?""",
    "cuisine": """Mexican | Korean | Polish | Turkish | Tibetan | Bolivian | Icelandic | Somali
        | Greek | Spanish | Laotian | Maltese""",
}
FIELD_NAMES = {
    "phone": ("phone number", "phone number", "telephone number", "contact number"),
    "address": ("address", "address", "street address"),
    "postcode": ("postcode", "postcode", "post code", "postal code"),
    "area": ("area",),
    "pricerange": ("price range",),
    "stars": ("star rating", "number of stars"),
}
# Phrases for a constraint after the noun, and before it. Both splits share these.
POSTMODIFIERS = {
    "area": ("in {}", "located in {}"),
    "food": ("serving {} food", "with {} cuisine", "offering {} dishes"),
    "pricerange": ("in the {} price range", "with {} prices"),
    "stars": ("with {} stars", "with a {} star rating"),
    "parking": ("with free parking", "with parking"),
    "internet": ("with free wifi", "with internet"),
    "departure": ("from {}", "departing from {}", "leaving from {}"),
    "destination": ("to {}", "going to {}", "heading to {}"),
    "day": ("on {}", "running on {}"),
    "leaveAt": ("leaving after {}", "departing after {}", "leaving at {} or later"),
    "arriveBy": ("arriving by {}", "getting in by {}", "arriving no later than {}"),
}
PREMODIFIERS = {"pricerange": "{}", "stars": "{} star", "food": "{}"}
NOUNS = {
    "restaurant": ("restaurant", "restaurant", "place to eat"),
    "hotel": ("place to stay", "hotel"),
    "attraction": ("attraction", "place to visit"),
    "train": ("train",),
}


def get_templates(purpose: str, split: str) -> list[str]:
    """Looks up a split's templates.

    Args:
        purpose: A key of `TEMPLATES`.
        split: "dev" or "test".

    Returns:
        The templates that only this split uses.
    """
    if split not in ("dev", "test"):
        raise InputError(f"split must be dev or test; got {split!r}")
    return [" ".join(text.split()) for text in TEMPLATES[purpose].split("|")[split == "test" :: 2]]
