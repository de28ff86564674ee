"""Marks that a setting carries on its own field, as in `device: Annotated[str, FREE_TO_CHANGE]`.

A setting with no mark changes answers, so a resume refuses a new value, and a replay does not inherit it.
"""

from dataclasses import is_dataclass
from enum import Enum, auto
from typing import get_type_hints


class Mark(Enum):
    FREE_TO_CHANGE = auto()
    """It changes the pace or the place of a run, and not its answers."""
    INHERITED = auto()
    """A replay takes the source run's value, unless the user gives one."""
    INHERITED_WITH_MODEL = auto()
    """The same, if the replay has the source's model."""
    INHERITED_WITH_ENGINE = auto()
    """The same, if that model also runs in the same way: on a server, or locally."""
    INHERITED_WITH_METHOD = auto()
    """The same, if the replay has the source's model and method."""
    INHERITED_WITH_CHECKPOINT = auto()
    """The same, if it has the source's checkpoint too."""
    RECORDED = auto()
    """A variable of the environment that goes into run_args.json."""


FREE_TO_CHANGE, INHERITED, RECORDED = Mark.FREE_TO_CHANGE, Mark.INHERITED, Mark.RECORDED


def names_marked(settings: type, *marks: Mark) -> set[str]:
    """The fields that carry any of the marks, in the class and in its groups of settings."""
    names = set()
    for name, hint in get_type_hints(settings, include_extras=True).items():
        if isinstance(hint, type) and is_dataclass(hint):
            names |= names_marked(hint, *marks)
        elif any(mark in marks for mark in getattr(hint, "__metadata__", ())):
            names.add(name)
    return names
