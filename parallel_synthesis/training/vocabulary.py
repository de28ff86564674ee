"""The words of the synthetic problems. Training and test share no name, value or wording."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

Split = Literal["train", "test"]


@dataclass(frozen=True)
class Relation:
    """In each wording, {s} is the subject and {v} the value."""

    values: Sequence[str]
    facts: Sequence[str]
    questions: Sequence[str]


@dataclass(frozen=True)
class Vocabulary:
    boats: Sequence[str]
    relations: Mapping[str, Relation]
    """Of a boat."""
    goods: Sequence[str]
    carried: Sequence[str]
    """Says which boat, {v}, has the goods {s}."""
    carrier: Sequence[str]
    """Names a boat by its goods, {s}."""
    guesses: Sequence[str]
    failures: Sequence[str]
    fillers: Sequence[str]


def _options(text: str) -> list[str]:
    return text.split("|")


_TRAIN = Vocabulary(
    boats=(
        "Falcon Heron Raven Swan Eagle Sparrow Robin Crane Dove Hawk Otter Badger Fox Wolf Tiger Lion Bear Salmon "
        "Dolphin Shark Comet Star Moon Storm Breeze Thunder Spirit Hope Glory Fortune Liberty Victory Pearl Ruby "
        "Diamond Emerald Rose Lily Willow Oak Arrow Hammer Crown Anchor Pilgrim Ranger Pioneer Voyager "
        "Albatross Cormorant Kestrel Osprey Puffin Walrus Marlin Mermaid Neptune Aurora Horizon Zephyr Monsoon Cyclone "
        "Endeavour Resolute Valiant Serenity Patience Amethyst Topaz Opal Juniper Magnolia Thistle Clover Beacon "
        "Trident"
    ).split(),
    relations={
        "port": Relation(
            (
                "Oslo Lisbon Dublin Naples Boston Sydney Athens Hamburg Venice Tokyo Lima Havana Mumbai Cairo Seattle "
                "Bergen Genoa Riga Bristol Manila Lagos Miami Istanbul Antwerp Shanghai Glasgow Valencia Auckland"
            ).split(),
            _options("{s} is moored in {v}|{s} lies in {v}|{s} has docked at {v}|{s} arrived in {v}|{s} stays at {v}"),
            _options("Where is {s}?|In which port is {s}?|Where has {s} docked?|What city is {s} in?"),
        ),
        "berth": Relation(
            [str(number) for number in range(11, 100) if number % 4],
            _options("{s} has berth {v}|{s} uses berth {v}|{s} was given berth number {v}|{s} sits at berth {v}"),
            _options("Which berth does {s} have?|What is the berth of {s}?|At which berth is {s}?"),
        ),
        "colour": Relation(
            "red blue green white black orange purple brown silver scarlet navy cream".split(),
            _options("{s} is painted {v}|{s} has a {v} hull|{s} looks {v}|{s} was repainted in {v}"),
            _options("What colour is {s}?|How is {s} painted?|What is the colour of {s}?"),
        ),
        "flag": Relation(
            "Norway Panama Malta Greece Chile Kenya Japan Canada Brazil Denmark Cyprus Liberia India Peru".split(),
            _options("{s} flies the flag of {v}|{s} is registered with {v}|{s} sails for {v}|{s} hails from {v}"),
            _options("Whose flag does {s} fly?|With which country is {s} registered?|What country claims {s}?"),
        ),
        "mast": Relation(
            "pine spruce iron carbon bamboo teak ash larch fir birch bronze maple".split(),
            _options("{s} carries {v} masts|{s} got {v} spars last year|{s} is rigged with {v}|{s} shows {v} masts"),
            _options("What are the masts of {s} made of?|With what is {s} rigged?|Name the mast material of {s}."),
        ),
        "crew": Relation(
            [str(number) for number in range(11, 100) if number % 4],
            _options("{s} needs {v} sailors|{s} is manned by a crew of {v}|{s} lists a crew of {v}|{s} employs {v}"),
            _options("How many sail on {s}?|How large is the crew of {s}?|What size of crew does {s} keep?"),
        ),
    },
    goods="salt timber coal wheat wool rice sugar copper tea coffee cotton steel paper glass rubber oil".split(),
    carried=_options(
        "{s} is aboard {v}|{s} is carried by {v}|{s} was loaded onto {v}|{s} went on {v}|{s} is kept inside {v}"
    ),
    carrier=_options(
        "the boat that carries {s}|the boat with {s}|the ship loaded with {s}|the ship hauling {s}|"
        "the craft bearing {s}"
    ),
    guesses=_options(
        "I found no record, so I guess {v}|Nothing came up. Perhaps it is {v}|I have no source, but I think {v}|"
        "The search was empty, so maybe {v}|It is probably {v}, though I could not check"
    ),
    failures=_options("The search failed|My search timed out|I could not reach the register|I ran into an error"),
    fillers=_options(
        "I searched the register|The search gave one entry|Here is what I found|I looked it up|That took a while"
    ),
)
_TEST = Vocabulary(
    boats=(
        "Pelican Owl Finch Seal Whale Panther Beaver Meteor Sunrise Tempest Courage Harmony Sapphire Jade Daisy Cedar "
        "Lantern Compass Nomad Explorer"
    ).split(),
    relations={
        "port": Relation(
            (
                "Helsinki Marseille Liverpool Barcelona Vancouver Singapore Rotterdam Dubai Osaka Houston Porto Perth"
            ).split(),
            _options("{s} is tied up in {v}|{s} put in at {v}"),
            _options("Where can {s} be found?|Which harbour holds {s}?"),
        ),
        "berth": Relation(
            [str(number) for number in range(12, 100, 4)],
            _options("{s} occupies berth {v}|{s} is assigned to berth {v}"),
            _options("Which berth is taken by {s}?|What berth number does {s} occupy?"),
        ),
        "colour": Relation(
            "yellow pink grey gold violet crimson turquoise beige".split(),
            _options("{s} is coloured {v}|{s} wears {v} paint"),
            _options("Which colour does {s} have?|In what colour is {s} painted?"),
        ),
    },
    goods="barley cement cocoa marble leather pepper silk tin".split(),
    carried=_options("{s} travels on {v}|{s} is stowed in {v}"),
    carrier=_options("the vessel holding {s}|the boat transporting {s}"),
    guesses=_options("Without any evidence, my guess is {v}|No entry turned up, so I assume {v}"),
    failures=_options("The lookup broke down|The service gave me no reply"),
    fillers=_options("I consulted the harbour log|One result came back"),
)
SYLLABLES = "ka lor mi ven tas ru bel do nik sa fen gar zu ti wen ol pra sk har mun el vo ji bra".split()
VOCABULARIES: dict[Split, Vocabulary] = {"train": _TRAIN, "test": _TEST}
