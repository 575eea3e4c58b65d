"""Common sense about homes: what rooms hold, and where things are kept. The generator and the explorer share it."""

from typing import NamedTuple


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


_TABLES = "coffeetable desk diningtable dresser sidetable"
_SEATS = "armchair ottoman sofa"
_WORKTOPS = "countertop diningtable"

PLACES = {
    kind: frozenset(places.split())
    for kinds, places in {
        "apple egg potato tomato": f"{_WORKTOPS} fridge garbagecan microwave sinkbasin",
        "lettuce": f"{_WORKTOPS} fridge garbagecan sinkbasin",
        "bread": f"{_WORKTOPS} fridge garbagecan microwave",
        "cup plate": f"{_WORKTOPS} cabinet fridge microwave shelf sinkbasin",
        "bowl": f"{_WORKTOPS} cabinet desk fridge microwave shelf sidetable sinkbasin",
        "mug": f"{_WORKTOPS} cabinet coffeemachine desk fridge microwave shelf sidetable sinkbasin",
        "pan pot": f"{_WORKTOPS} cabinet fridge sinkbasin stoveburner",
        "kettle": f"{_WORKTOPS} cabinet shelf stoveburner",
        "butterknife fork knife ladle spatula spoon": f"{_WORKTOPS} drawer sinkbasin",
        "peppershaker saltshaker": f"{_WORKTOPS} cabinet drawer shelf",
        "glassbottle winebottle": f"{_WORKTOPS} cabinet fridge garbagecan shelf",
        "cloth dishsponge soapbar": "bathtubbasin cabinet cart countertop drawer shelf sinkbasin toilet",
        "soapbottle spraybottle": "cabinet cart countertop garbagecan shelf toilet",
        "candle": "cabinet cart countertop drawer shelf toilet",
        "toiletpaper": "cabinet countertop drawer garbagecan shelf toilet toiletpaperhanger",
        "handtowel": "cabinet countertop drawer handtowelholder",
        "towel": "bathtubbasin cart shelf towelholder",
        "tissuebox": f"{_TABLES} cabinet countertop drawer shelf toilet",
        "alarmclock": f"{_TABLES} shelf",
        "desklamp": "desk dresser shelf sidetable",
        "book cellphone": f"{_TABLES} {_SEATS} bed drawer shelf",
        "cd pen pencil": f"{_TABLES} drawer garbagecan shelf",
        "creditcard keychain": f"{_TABLES} {_SEATS} drawer safe shelf",
        "watch": f"{_TABLES} drawer safe shelf tvstand",
        "laptop": f"{_TABLES} {_SEATS} bed",
        "pillow": f"{_SEATS} bed",
        "newspaper remotecontrol": f"{_TABLES} {_SEATS} drawer tvstand",
        "box": f"{_TABLES} {_SEATS} shelf",
        "statue vase": f"{_TABLES} cabinet safe shelf tvstand",
    }.items()
    for kind in kinds.split()
}
"""For each kind of object, the kinds of receptacle in which one would look for it."""

OPENABLE = _words("cabinet drawer fridge microwave safe")
_PRODUCE, _CROCKERY = "apple egg lettuce potato tomato", "bowl cup mug pan plate pot"
PROPERTIES = {
    "pickupable": tuple(kind for kind in PLACES if kind != "desklamp"),
    "toggleable": ("desklamp",),
    "isreceptacleobject": _words(f"{_CROCKERY} box"),
    "sliceable": _words(f"{_PRODUCE} bread"),
    "cleanable": _words(
        f"{_PRODUCE} {_CROCKERY} butterknife cloth dishsponge fork kettle knife ladle soapbar spatula spoon"
    ),
    "coolable": _words(f"{_PRODUCE} {_CROCKERY} bread winebottle"),
    "heatable": _words("apple bread cup egg mug plate potato tomato"),
}


class Room(NamedTuple):
    essentials: tuple[str, ...]
    extras: tuple[str, ...]
    """Further receptacles are drawn from these; a kind can be drawn as often as it is listed."""
    objects: tuple[str, ...]


def _room(essentials: str, extras: str, objects: str) -> Room:
    return Room(_words(essentials), _words(extras), _words(objects))


KITCHEN = _room(
    "cabinet countertop fridge microwave sinkbasin",
    "cabinet cabinet coffeemachine countertop diningtable drawer drawer drawer garbagecan shelf shelf stoveburner "
    "stoveburner",
    f"{_PRODUCE} {_CROCKERY} bread butterknife dishsponge fork glassbottle kettle knife ladle peppershaker saltshaker "
    "soapbottle spatula spoon winebottle",
)
BATHROOM = _room(
    "countertop sinkbasin toilet",
    "bathtubbasin cabinet cabinet cabinet cart drawer drawer drawer garbagecan handtowelholder shelf shelf sinkbasin "
    "toiletpaperhanger towelholder",
    "candle cloth dishsponge handtowel soapbar soapbottle spraybottle tissuebox toiletpaper towel",
)
BEDROOM = _room(
    "bed desk drawer",
    "armchair cabinet cabinet desk drawer drawer drawer dresser garbagecan safe shelf shelf shelf sidetable sidetable",
    "alarmclock book bowl box cd cellphone creditcard keychain laptop mug pen pencil pillow statue tissuebox vase",
)
LIVING_ROOM = _room(
    "coffeetable sidetable sofa",
    "armchair armchair cabinet cabinet diningtable drawer drawer drawer dresser garbagecan ottoman safe shelf shelf "
    "sidetable tvstand",
    "book box cellphone creditcard keychain laptop newspaper pen pillow remotecontrol statue tissuebox vase watch",
)
