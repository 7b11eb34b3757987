"""Templates of users' searches and bookings, in `grammar`'s syntax.

A slot's value {v} goes `before` the noun, `after` it, or in a separate `sentence`. {be}, {have} and
{s} make a verb agree with the noun.
"""

SEARCHES = {
    "search": """
        <need> {one}.|<need> {one}.|<need> {one}[, please].|is there {one}[, by any chance]?
        <can> (find|help me find|look for|search for|locate|get me|find me) {one}?|{one}[, please].
        (do you (have|know of|know)|have you got) ({one}|any {many})?|[are there] any {many}?
        [please] (find|find me|get me|show me|search for|help me find) {one}.|{bare}[, please|?]
        where can (I|we) find {one}?|<to> (find|try|go to|look into) {one}.|{many}[, please|?]
        <need> (information|info|details) (on|about) ({one}|{many}).|what {many} (are there|exist)?
        I (wonder|was wondering) <whether> (there is|there's|you have) {one}.|show me {many}.
        (I'm|I am|we're) (interested in|in the mood for|in need of|keen on|thinking of) {one}.
        (does the town have|would there be|might there be|any chance of) {one}?|I fancy {one}.
        what (do you have|have you got|is there) (for|in the way of) {many}?|tell me about {many}.
    """,
    "search.train": """
        <need> {one}.|<need> {one}.|is there {one}?|[are there] any {many}?|{bare}[, please|?]
        <can> (find|help me find|look up|check for|get me|find me) {one}?|{one}[, please].
        <to> (catch|take|get|find) {one}.|(do you have|have you got) ({one}|any {many})?
        [please] (find|find me|get me|look up) {one}.|(what|which) {many} (are there|can I take)?
        <need> (information|info|times) (on|for) ({one}|{many}).|(I'll be|I'm) taking {one}.
        <to> (travel|go|get) ({after} by (train|rail)|by train {after}).|when is there {one}?
    """,
    "recommend": """
        <can> (recommend|suggest|pick|name|choose) {one} [for me|for us]?|which {bare} is best?
        [please] (recommend|suggest|pick|name|give me) {one}.|what('s| is) your pick for {one}?
        <need> a (recommendation|suggestion) for {one}.|any (suggestions|recommendations) for {one}?
        (which|what) {bare} (would|do|can) you (recommend|suggest)?|<need> the name of {one}.
        <need> {one}. <pick.now>|<need> {one}. <pick.now>
    """,
    "count": """
        how many {many} (are there|do you (have|list|know of)|are listed|can you find|exist)?
        how many {many} are there [in total|altogether|to choose from]?|how many {many}?
        how many {head} (are there|do you have) {after}?|(count the|number of) {many}[, please].
        (<can> tell me|do you know|<to> know|I wonder) how many {many} (there are|you have)(?|.)
        (what is|what's|<can> give me) the [total] (number|count) of {many}?
        <need> {one}. <count.now>
    """,
    "count.now": """
        how many (are there|match|do you have|is that|fit|options (are there|do I have))?
        how many (of (those|them) are there|does that leave|choices have I got) [in all]?
    """,
    "pick.now": """
        (what|which [one]) (do|would) you (recommend|suggest)?|any (suggestions|recommendations)?
        <can> (recommend|suggest|pick|choose) (one|something) [for me]?|surprise me.
        [just|please] (pick|choose|recommend|suggest|name|give me) one [for me|of them].
        (you choose|your choice|I'll leave it to you|whichever you like best).|what's your favorite?
    """,
    "indifferent": """
        [no,] (no|I have no|I don't have a) preference(,|.)|not really(,|.)|no(,|.)|I'm not picky.
        I don't (mind|care)(,|.)|[no,] (it|that) (doesn't|does not) matter(,|.)|I'm easy.
        (any|anything|any of them|whichever) (is fine|will do|works).|nothing in particular.
    """,
    "pick": """
        <indifferent> <pick.now>|<indifferent> <pick.now>|<indifferent> <pick.now>|<pick.now>
        (any of them|anything|any one|whichever) (is fine|will do).|no preference.|I don't mind.
    """,
    "narrow": """
        (something|one|somewhere|ideally|preferably) {after}[, please|, if possible].
        (I'd|I would|we'd) (like|prefer) (one|something) {after}.|{after}[, please].
        (is there|do you have|have you got) (one|anything) {after}?|<need> one {after}.
    """,
    "change": """
        (how|what) about (one|something) {after} [instead|then]?|(let's try|try) one {after} [then].
        (is there|do you have|<can> find) (one|anything) {after} instead?|one {after}, then.
        (actually|on second thought|sorry|in that case|I changed my mind), {sentence}
        {sentence} [<can>] (try|check) that instead.|(how|what) about {bare} [instead|then]?
        (make that|change that to|let's go with|switch to|try|let's say) {bare} [instead].
    """,
    "bare": "{v}[, please|, I think| would be (good|best|great)| is fine].",
    "should": """
        it (should|must|has to|needs to|ought to)|(I'd like|I want|I need|we'd prefer) it to
    """,
    "zone": """
        the {v}|the {v}|the {v} (of town|of the city|area|part of (town|the city)|side [of town])
    """,
    "area.before": "{v}[ side| area]",
    "area.after": "in <zone>|in <zone>|in <zone>|(located|somewhere|that {be}) in <zone>",
    "area.sentence": """
        <should> be [located] in <zone>.|<to> (be|stay) in <zone>.|<zone> (suits us|would be best).
        (I'm|we're|I'll be) [staying|based] in <zone>.|(only|keep it to|stick to) <zone>.
    """,
    "pricerange.before": "{v}|{v}|{v}|{v}( priced|-priced| price)",
    "pricerange.after": """
        in the {v} [price] range|in the {v} price (range|bracket)|with {v} prices|that {be} {v}
    """,
    "pricerange.sentence": """
        <should> be ({v}|in the {v} price range).|(the|my) price range (is|should be) {v}.
        (I'd like|I want|let's do) something {v}.|(price-wise|as for price), {v}.|make it {v}.
    """,
    "food.before": "{v}|{v}|{v}|{v} food",
    "food.after": """
        (serving|with|offering|for) {v} (food|food|cuisine|dishes)|that (serve{s}|offer{s}) {v} food
        (that|which) serve{s} {v} [cuisine]|speciali(s|z)ing in {v} [food]|where I can eat {v} food
    """,
    "food.sentence": """
        <should> (serve|have|offer|do) {v} (food|cuisine).|<to> (eat|have|try) {v} [food].
        (I'm craving|I feel like|we love|I'm in the mood for) {v} [food].
        the (food|cuisine) should be {v}.
    """,
    "stars.before": "{v}( |-)star",
    "stars.after": """
        (with|rated|that {have}) {v} stars|with a/an {v}( |-)star rating|with a [star] rating of {v}
    """,
    "stars.sentence": """
        <should> (have|be|be rated) {v} stars.|the [star] rating (should|must) be {v}.
        <need> (a/an {v} star rating|{v} stars).
    """,
    "type.after": "of the {v} (type|kind)|of type {v}|in the {v} category|classed as a/an {v}",
    "type.sentence": """
        the (type|category) should be {v}.|<should> be (of the {v} type|a/an {v} specifically).
        <need> the {v} (kind|type).
    """,
    "type.thing": "{v}|{v}|{v}|{v} (place|type place)",
    "type.things": "{v}s|{v}s|{v} (places|options)",
    "hotel.thing": "(proper|real|actual) hotel|hotel rather than a guesthouse|hotel-type place",
    "hotel.things": "(proper|real|actual) hotels|hotels rather than guesthouses|hotel-type places",
    "parking.after": """
        with <parking>|with <parking>|that ({have}|offer{s}|include{s}) <parking>
        (offering|including) <parking>|where I can park
    """,
    "parking.sentence": """
        <should> (have|include|offer) <parking>.|(I|we) [also] need <parking>.|parking is a must.
        (I'm driving|we have a car), so (I need <parking>|parking is essential).
    """,
    "internet.after": """
        with <internet>|with <internet>|that ({have}|offer{s}|include{s}) <internet>
        (offering|including) <internet>|where I can get online
    """,
    "internet.sentence": """
        <should> (have|include|offer) <internet>.|(I|we) [also] need <internet>.|wifi is a must.
        I (have to work|work remotely), so (I need <internet>|internet is essential).
    """,
    "amenities.after": """
        (with|that {have}|offering) [both] (<parking> and <internet>|<internet> and <parking>)
    """,
    "departure.after": """
        from {v}|from {v}|from {v}|(leaving|departing) [from] {v}|(out of|starting (at|from)) {v}
        that (leave{s}|depart{s}) from {v}
    """,
    "departure.sentence": """
        (I'm|I'll be|we're|I am) (leaving|departing|coming|starting|travelling) from {v}.
        (<should>|<to>) (leave|depart|start) from {v}.|(my|the) (departure|starting) point is {v}.
    """,
    "destination.after": """
        to {v}|to {v}|to {v}|(going|heading|headed) to {v}|(bound for|into|arriving (in|at)) {v}
    """,
    "destination.sentence": """
        (I'm|I'll be|we're|I am) (going|heading|travel[l]ing) to {v}.|(my|the) destination is {v}.
        (<should>|<to>) (go|get) to {v}.
    """,
    "day.before": "{v}",
    "day.after": "on {v}|on {v}|on {v}|(for|this|next) {v}|(leaving|going) [on] {v}",
    "day.sentence": "(<should> be|<to> (go|travel)) on {v}.|it's for {v}.|the day is {v}.",
    "leaveat.after": """
        (leaving|departing) after {v}|that (leave{s}|depart{s}) [sometime] after {v}|after {v}
        leaving (no earlier than|later than|any time after) {v}|(leaving|departing) at {v} or later
    """,
    "leaveat.sentence": """
        (<should>|<to>) (leave|depart|set off) [sometime] after {v}.|any time after {v} is fine.
        I can't (leave|go|set off) (before|until) {v}.|the earliest I can leave is {v}.
    """,
    "arriveby.after": """
        (arriving|getting in|getting there) (by|by|before) {v}|that arrive{s} (by|before) {v}
        arriving no later than {v}|to arrive by {v}|that get{s} me there (by|before) {v}
    """,
    "arriveby.sentence": """
        (<should>|<to>) (arrive|get there|be there|get in) (by|by|before|no later than) {v}.
        I can't arrive (after|later than) {v}.|the latest I can arrive is {v}.
    """,
}

BOOKINGS = {
    "reserve": "book|book|reserve",
    "book": """
        [please] <reserve> {what} {after}.|<can> <reserve> {what} {after}?|<need> {what} {after}.
        <to> <reserve> {what} {after}.|(let's|go ahead and) <reserve> {what} {after}.
        (can|could) (I|we) (get|have|book) {what} {after}?|{what} {after}[, please].
    """,
    "book.it": """
        (yes,|sure,|yes please.|sounds good,) <reserve> it {after}.
        <can> <reserve> (it|that) {after}?
        (<can>|please|<to>) make a (booking|reservation) {after}.|<book>|<book>|<book>|<book>
    """,
    "book.named": "{what} at {it}|{what} at {it}|{it}",
    "book.restaurant": "a table|a table|a reservation",
    "book.hotel": "a room|rooms|a (reservation|stay)",
    "book.train": "tickets|seats|(tickets|seats) on (it|that train|that one)",
    "book.reference": """
        <need> the (reference|confirmation) (number|code) [too|as well].|what's the reference?
        <can> <give> the (reference|booking) number?
    """,
    "book.more": "{after}[, please].|(it's|it will be|that's|make it|let's say) {after}.",
    "book.retry": """
        (how about|what about|<can> try|is it possible) {after} [instead|then]?
        (try|try again|let's try|then make it|in that case, book it) {after} [instead].
    """,
    "book.people": """
        for {v} (people|people|guests|persons|adults)|for {v}|for a (party|group) of {v}
        for [the] {v} of us
    """,
    "book.people.one": "for {v} (person|guest|adult)|for {v}|for just (me|myself)",
    "book.day": "on {v}|on {v}|(for|this|next) {v}",
    "book.first night": "(starting|starting on|from|beginning|arriving|checking in [on]|on) {v}",
    "book.time": "at {v}|at {v}|(for|at around) {v}",
    "book.stay": "(for|for|staying|for a stay of) {v} (nights|nights|days)",
    "book.stay.one": "(for|for just|staying) {v} night",
    "taxi": """
        <need> a (taxi|taxi|cab) {after}.
        <can> (book|order|call|get|arrange) [me] a (taxi|cab) {after}?
        [please] (book|order|get me|send) a (taxi|cab|car) {after}.|(taxi|cab) {after}[, please].
        <to> (book|take|get) a (taxi|cab) {after}.
    """,
    "taxi.departure": "from {v}|from {v}|(leaving from|picking me up (at|from)) {v}",
    "taxi.destination": "to {v}|to {v}|(going to|to take me to|dropping me at) {v}",
    "taxi.leaveat": "(leaving (at|after)|at|after|to leave (at|after)|with a pickup at) {v}",
    "taxi.arriveby": "(arriving|to arrive|getting there|to get me there) (by|by|before) {v}",
}

_NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight")
# Alternative spellings of values.
SYNONYMS = {
    "centre": "center|(city|town) (centre|center)",
    "cheap": "inexpensive|budget|low-cost",
    "moderate": "mid-range|moderately priced|moderately priced",
    "expensive": "upscale|high-end|pricey",
    "guesthouse": "guest house",
    "swimmingpool": "swimming pool|pool",
    "concerthall": "concert hall",
    "nightclub": "night club",
    "theatre": "theater",
    **{str(number): word for number, word in enumerate(_NUMBERS)},
}
