"""Templates of users' questions, in `grammar`'s syntax. {it} is a name or a pronoun."""

COMMON = {
    "greeting": """
        (hi|hello|hey)[ there](,|.|!)|good (morning|afternoon|evening)(,|.)|excuse me,|yes, hi,
        (quick|one|a small) question(:|,|.)|sorry to (bother|trouble) you, but|hiya,|um,|so,
        I (hope|wonder if) you can help[ me].|(can|could) you help [me|us|me out]?|greetings.
        (I'm|I am|we're|we are) (new here|visiting|in town|passing through) [this week|next month].
        my (parents|friends|colleagues|in-laws) are (coming|visiting) [soon].|I need some help.
        I'm (planning|organising|putting together) a (trip|visit|weekend away|surprise).
    """,
    "link": """
        (ok|okay|alright|right|great|good|perfect|lovely|cool|nice|I see|got it)(,|.)|and|oh,
        (thanks|thank you)(,|.|!)|(that|it) sounds (good|fine|great|promising).|hmm,|well,
    """,
    "also": """
        also,|[<link>] (one more thing|another question|something else|last thing)(:|,|.)|next,
        <link> also,|before I (go|forget),|by the way,|while I have you,|now,|<link> now|<link>
    """,
    "closing": """
        thanks[ a lot| in advance| so much](.|!)|thank you(.|!)|cheers.|please.|many thanks.
        (I'd|I would) (appreciate it|be grateful).|that would (help|be a big help).
        it's for (a friend|my mother|work|a birthday|a special occasion).|I'm in a bit of a hurry.
    """,
    "farewell": """
        [no,] (that's|that is|that will be|that'll be) (all|it|all I need) [for now]. [<bye>]
        (thanks|thank you) [very much|a lot|for (the|your) help|kindly](.|!) [<bye>]|<bye>
        you've been [very|really] helpful. [<bye>]|(I'm|we're) (all set|done|sorted), thanks.
        nothing (else|more) [today], thank you. [<bye>]|I (have|think I've got) what I came for.
    """,
    "bye": "bye.|goodbye.|bye for now!|have a (good|nice) (day|one).|take care.|cheers!|see you.",
    "can": "(can|could|would|will) you [please]",
    "need": """
        (I|we) [just|really] (need|want)|(I'd|I would|we'd|we would) (like|love)|I require
        (I'm|I am|we're|we are) (looking for|after|trying to find|searching for|hoping to find)
        I could (use|do with)|need|looking for|I'm hoping for|I was hoping to get
    """,
    "to": """
        (I|we) (need|want|have|plan|hope) to|(I'd|I would|we'd) (like|prefer) to|I'm going to
    """,
    "thing.restaurant": "restaurant|restaurant|restaurant|place to (eat|dine)|eatery|dinner spot",
    "things.restaurant": "restaurants|restaurants|places to (eat|dine)|(dining|restaurant) options",
    "thing.hotel": "hotel|hotel|place to stay|place to (stay|sleep)|(hotel room|room|lodging)",
    "things.hotel": "hotels|hotels|places to stay|(accommodation|lodging) options",
    "thing.attraction": "attraction|[tourist] attraction|place to (go|visit|see)",
    "things.attraction": "attractions|[tourist] attractions|places to (go|visit)|things to do",
    "thing.train": "train|train|train|train (service|connection|ticket)",
    "things.train": "trains|trains|trains|train (services|connections)",
}

QUESTIONS = {
    "it": "it|it|it|(that|this|the) place|(that|this) one",
    "it.train": "it|it|(that|the|this) train|that one",
    "name": "{name}",
    "name.classed": """
        (the|a/an) {kind} (called|named) {name}|the {kind} {name}|a place (called|named) {name}
    """,
    "name.intro": """
        (I'm|I am|we're) (going|heading|off|on the way) to {it} [later|tonight|tomorrow|soon].
        (a friend|my sister|someone|a colleague|my boss) (recommended|mentioned|suggested) {it}.
        I('ve| have) (heard|read) [good things|a lot] about {it}.|(it's|this is) about {it}.
        (I'm|I am) (interested in|curious about|thinking about|meeting someone at) {it}.
        I have a question (about|on|regarding) {it}.|(about|regarding|as for|concerning) {it}(,|:)
        <to> (visit|try|check out|get to) {it}.|<name.lookup>|<name.lookup>|{it}(:|,|.)
    """,
    "name.lookup": """
        (do you know|have you heard of|are you familiar with|do you list) {it}?|<need> {it}.
        <need> [some] (information|info|details) (on|about|for) {it}.|(look up|find|search for) {it}
        <can> (look up|find|check|tell me about|help me find|describe) {it} [for me]?
        tell me [more|something] about {it}.|what (can you tell me|do you know) about {it}?
        (do you have|is there|got) (anything|any information|any details) (on|about) {it}?
    """,
    "name.after": "(it's|it is|this is) for {it}.|I mean {it}.|the place is {it}.|that's for {it}.",
    "name.same": """
        [and] (what|how) about {it}?|and [for|at] {it}?|[the] same (for|question for) {it}[, please]
        <can> (check|look up|tell me) the same (for|about) {it}?|now {it}[, please].
    """,
    "ask": """
        what('s| is|s) {what}?|what is {what}[, please]?|<can> <give> {what}?|<need> {what}.
        [please] <give> {what}[, please].|(can|could|may) I [please] (have|get) {what}[, please]?
        (do|would) you [happen to] (have|know) {what}?|<to> (know|get|check|confirm) {what}.
        [have you] got {what}?|{what}[, please](.|?)|any (idea of|chance of|chance you have) {what}?
        (I've lost|I forgot|I can't find|I'm missing|I don't have) {what}.|all I need is {what}.
        is it possible to (get|have) {what}?|would you mind (giving|telling|sending) me {what}?
        what would {what} be?|it would help to (have|know) {what}.|I was wondering about {what}.
    """,
    "give": """
        (give|tell|get) (me|us)|(give|tell) me|(send|find|show|text|read) me|look up|provide|share
        check|let me (have|know)|remind me of|confirm|pull up|pass on
    """,
    "what.named": """
        the {nouns} (of|for) {it}|the {nouns} (of|for) {it}|the {nouns} (of|for|at) {it}
        {it}'s {nouns}
    """,
    "what.pronoun": "(the|their|its) {nouns}|(the|their) {nouns}|the {nouns} (of|for) <it>",
    "what.train": "(the|its) {nouns}|the {nouns} [(of|for) <it.train>]",
    "terse.named": "{it}[,|:| -] {nouns}[?| please]|{nouns} [of|for] {it}[?|, please]",
    "terse": "[just the|and the] {nouns}[?|, please| too| as well]",
    "wonder": """
        <can> (tell me|check|find out|let me know|confirm|say|look up) {what}?|any idea {what}?
        do you [happen to] know {what}?|<to> (know|find out|check) {what}.|remind me {what}.
        I (wonder|was wondering|am curious|can't remember|am not sure) {what}.
        [please] (tell me|let me know|check|find out) {what}.
    """,
    "whether": "if|whether",
    "phone.noun": """
        phone number|phone number|phone|telephone [number]|[contact] number|phone (no|#)
    """,
    "phone.question": """
        how (do|can) I (call|phone|ring) {it}?|how (do|can) I (reach|contact) {it} [by phone]?
        (what|which) number (do|should|can) I (call|dial|ring|use) (for|to reach) {it}?
        (is there|do you have) a [phone] number for {it}?|<to> (call|ring|phone) {it}.
    """,
    "phone.clause": """
        how (to|I can) (call|phone|ring) {it}|what number (to call for|reaches) {it}
        what the [phone] number (for|of) {it} is
    """,
    "address.noun": "address|address|address|(street|full|exact) address|[exact] location",
    "address.question": """
        where [exactly] is {it} [located|situated]?|where('s| is) {it}?|what address is {it} at?
        where (can|do|will) I find {it}?|(what|which) (street|road) is {it} (on|in)?
    """,
    "address.clause": """
        where {it} is [located]|(what|which) (street|road) {it} is on|where (to|I can) find {it}
    """,
    "postcode.noun": "postcode|postcode|post code|postal code|zip [code]",
    "postcode.question": """
        (what|which) <postcode.noun> (is {it} (in|at|under)|does {it} (have|use))?
        what <postcode.noun> (do|should) I (use|enter|put in the satnav) for {it}?
    """,
    "postcode.clause": "(what|which) <postcode.noun> {it} (has|is in|uses)",
    "district": "area|area|(part|side|end) of (town|the city)|district|neighbo[u]rhood|region",
    "area.noun": "area|area|area of town|<district>",
    "area.question": """
        (what|which) <district> is {it} [located|situated] in?|in (what|which) <district> is {it}?
        (whereabouts|where) in (town|the city) is {it}?|{it} is in (what|which) <district>?
    """,
    "area.clause": "(what|which) <district> {it} is [located] in|whereabouts in town {it} is",
    "pricerange.noun": "price range|price range|pricerange|price (level|bracket|category)|pricing",
    "pricerange.question": """
        how (expensive|pricey|costly|affordable|dear) is {it}?|how is {it} priced?
        (what|which) price (range|bracket|band) (is {it} [in]|does {it} fall (in|into))?
        what are [the] prices like at {it}?|is {it} (pricey|costly|easy on the wallet)?
    """,
    "pricerange.clause": "how (expensive|pricey|costly) {it} is|what price range {it} is [in]",
    "food.noun": "cuisine|(type|kind|style) of (food|cuisine)|(food|cuisine) type",
    "food.question": """
        what [kind of|type of|sort of] (food|cuisine) does {it} (serve|offer|do|have)?
        what (do they (serve|cook)|is on the menu|can I eat) at {it}?|what does {it} serve?
    """,
    "food.clause": "what [kind of|sort of] (food|cuisine) {it} (serves|offers)|what {it} serves",
    "stars.noun": "star rating|star rating|rating|number of stars|stars|star (level|count)",
    "stars.question": """
        how many stars (does {it} (have|get)|is {it}|has {it} [got])?|how is {it} rated?
        what [star] rating does {it} have?|what is {it} rated?|{it} has how many stars?
    """,
    "stars.clause": "how many stars {it} (has|is|gets)|how {it} is rated|what rating {it} has",
    "type.noun": "type|category|(type|kind) of place",
    "type.question": "what (type|kind|sort) of (place|establishment|venue) is {it}?",
    "type.clause": "what (type|kind|sort) of (place|establishment) {it} is",
    "entrance fee.noun": "entrance fee|entrance fee|(entry|admission) (fee|price|charge)|admission",
    "entrance fee.question": """
        how much (is it|does it cost) to (get into|enter|visit) {it}?
        what does {it} charge [for entry|for admission]?|how much is (entry|a ticket) (to|for) {it}?
    """,
    "entrance fee.clause": "how much {it} (costs|charges) [to enter]|what entry to {it} costs",
    "parking": "[free] parking|[free] parking|parking|a car park|(on-site|guest) parking",
    "parking.noun": "parking [situation|availability]",
    "parking.question": """
        does {it} (have|offer|provide|include|come with) <parking>?|has {it} got <parking>?
        (is there|do they have|will I get) <parking> at {it}?|(is there any|any) parking at {it}?
        is parking (available|offered|possible) at {it}?|<need> <parking>. does {it} have it?
        can (I|we|guests) (park|park a car|leave the car) at {it}?|{it} has <parking>[, right]?
        is there (somewhere|anywhere|a place) to park at {it}?|is parking (included|free) at {it}?
    """,
    "parking.clause": """
        <whether> {it} (has|offers|includes|provides) <parking>|<whether> I can park at {it}
        <whether> there('s| is) <parking> at {it}
    """,
    "internet": "[free] (wifi|internet)|[free] (wifi|internet)|wi-fi|WiFi|internet access|wireless",
    "internet.noun": "(wifi|internet) [situation|availability]",
    "internet.question": """
        does {it} (have|offer|provide|include|come with) <internet>?|has {it} got <internet>?
        (is there|do they have|will I get|any) <internet> at {it}?|{it} has <internet>[, right]?
        can (I|we|guests) (get online|use the internet|get wifi) at {it}?
        is (wifi|internet) (included|available|provided) at {it}?
    """,
    "internet.clause": """
        <whether> {it} (has|offers|includes|provides) <internet>|<whether> I can get online at {it}
        <whether> there('s| is) <internet> at {it}
    """,
    "price.noun": "price|price|ticket price|fare|cost|price per ticket",
    "price.question": "how much (is|is a ticket for) {it}?|(what|how much) does {it} cost?",
    "price.clause": "(how much|what) {it} costs|how much a ticket is",
    "duration.noun": "travel time|duration|journey time|length of the (trip|journey|ride)",
    "duration.question": "how long (does {it} take|is the (trip|journey|ride))?",
    "duration.clause": "how long ({it}|the trip|the journey) takes",
    "leaveat.noun": "departure time|departure time|leaving time|time of departure",
    "leaveat.question": "(when|[at] what time) does {it} (leave|depart|go|set off)?",
    "leaveat.clause": "(when|what time) {it} (leaves|departs)",
    "arriveby.noun": "arrival time|arrival time|time of arrival",
    "arriveby.question": "(when|[at] what time) (does|will) {it} (arrive|get in|get there)?",
    "arriveby.clause": "(when|what time) {it} (arrives|gets in)",
    "trainid.noun": "train (ID|id|number)|ID",
    "trainid.question": "which train is (it|that)?|what ID does {it} have?",
    "trainid.clause": "which train (it|that) is|what ID {it} has",
}
