"""parallel-synthesis doctor"""

from collections.abc import Sequence
from dataclasses import dataclass

from parallel_synthesis.cli.findings import examine
from parallel_synthesis.cli.flags import parse
from parallel_synthesis.system.terminal import say


@dataclass(frozen=True)
class DoctorCommand:
    """Say what this machine can do, and how to mend the rest."""


def main(prog: str, args: Sequence[str]) -> None:
    parse(DoctorCommand, prog, args)
    for finding in examine():
        mark, colour = ("--", "yellow") if finding.remedy else ("ok", "green")
        say(f"{mark}  {finding.subject:<16}{finding.state}", colour)
        if finding.remedy:
            say(f"{'':<20}-> {finding.remedy}")
