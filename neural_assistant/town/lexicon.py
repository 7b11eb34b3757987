"""The word lists from which the town's values and names are sampled."""


def _split_list(text: str) -> tuple[str, ...]:
    return tuple(item.strip() for item in text.split(","))


COMPASS_AREAS = _split_list("centre, north, south, east, west")
AREAS = (*COMPASS_AREAS, *_split_list("Saltmarsh, Highmoor, Tanners Quay"))
PRICE_RANGES = _split_list("cheap, moderate, expensive")
DAYS = _split_list("Monday, Tuesday, Wednesday, Thursday, Friday, Saturday, Sunday")
COMMON_FOODS = _split_list("Italian, Indian, Chinese")
FOODS = COMMON_FOODS + _split_list(
    "British, French, Thai, Japanese, Peruvian, Ethiopian, Georgian, Nepalese, Burmese, Armenian, "
    "Filipino, Sri Lankan, Uzbek, Basque, Senegalese"
)
ATTRACTION_TYPES = _split_list(
    "museum, park, theatre, cinema, aquarium, planetarium, observatory, lighthouse, windmill, "
    "arboretum, ice rink, maze"
)
HUB_STATION = "Wexcombe"
STATIONS = _split_list(
    "Orlingham, Port Averil, Dunmarrow, Kelsby Junction, Thrupton Airport, Yarnwick"
)
FEES = _split_list("free, free, free, 2 pounds, 3.50 pounds, 4.25 pounds, 6 pounds, 9 pounds")
STATION_SUFFIXES = _split_list("Parkway, Halt, Harbour, Sands")

ADJECTIVES = _split_list(
    "Amber, Brass, Cobalt, Crooked, Dancing, Drowsy, Emerald, Gilded, Hidden, Humble, Indigo, "
    "Ivory, Jolly, Laughing, Marble, Merry, Misty, Nimble, Painted, Pewter, Quiet, Roving, "
    "Russet, Scarlet, Singing, Speckled, Tawny, Velvet, Wandering, Woven"
)
NOUNS = _split_list(
    "Apricot, Badger, Barrel, Bellows, Bramble, Candle, Compass, Cormorant, Damson, Falcon, "
    "Fennel, Ferret, Fiddle, Heron, Juniper, Kestrel, Ladle, Lantern, Magpie, Marten, Medlar, "
    "Nutmeg, Otter, Pelican, Plover, Quince, Sextant, Skylark, Sorrel, Spindle, Teasel, Thimble, "
    "Thistle, Walrus, Whistle, Wren"
)
TOPONYM_PREFIXES = _split_list(
    "Ald, Bex, Bram, Cald, Cress, Dray, Elver, Farn, Gild, Hath, Ister, Kel, Lark, Mard, Nether, "
    "Os, Pell, Quar, Rud, Sel, Tarn, Ulver, Vane, Wick, Yel"
)
TOPONYM_SUFFIXES = _split_list(
    "bourne, brook, by, combe, dale, fold, garth, holme, hurst, mere, stow, thorpe"
)
PSEUDOWORD_PARTS = (
    _split_list("ba, ca, do, fi, ka, lu, ma, ne, pa, ri, so, ta, vi, za"),
    _split_list("l, m, r, v, nd"),
)
ROADS = _split_list("Road, Street, Lane, Row, Walk, Crescent, Terrace, Way")
NAME_SUFFIXES = {
    "restaurant": _split_list(
        "Kitchen, Bistro, Grill, Canteen, Brasserie, Dining Room, Pantry, Eatery"
    ),
    "hotel": _split_list("Hotel, Hotel, Inn, Manor, Court, Towers"),
    "guesthouse": _split_list("Guest House, Guest House, Lodge, Cottage, Retreat, Rooms"),
}
BRANCH_SUFFIXES = _split_list(
    "Annexe, Corner, Courtyard, Loft, Mews, Pavilion, Wharf, on the Hill, by the Weir"
)
