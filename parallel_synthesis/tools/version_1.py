"""The built-in tools as the prompts of version 1 list them. Checkpoints and stored runs depend on these very words."""

import copy
from typing import Any

from pydantic import create_model
from pydantic.json_schema import SkipJsonSchema

from parallel_synthesis.tools.base import Tool
from parallel_synthesis.tools.parse_file import ParseFile
from parallel_synthesis.tools.python import PythonInterpreter
from parallel_synthesis.tools.search import Search
from parallel_synthesis.tools.visit import Visit

_DESCRIPTIONS: dict[type, str] = {
    Search: "Search the web, for one query or several.",
    Visit: "Read web pages or online files. The goal says what you are looking for.",
    ParseFile: "Read attached files.",
    PythonInterpreter: (
        "Run Python code beside the attached files, offline, and return what it prints. No variable is kept."
    ),
}
_LATER_ARGUMENTS = {Search: ("page", "after", "before"), Visit: ("find", "date"), ParseFile: ("find",)}


def as_in_version_1(tool: Tool) -> Tool:
    if type(tool) not in _DESCRIPTIONS:
        return tool
    older: Any = copy.copy(tool)
    fields = tool.arguments.model_fields
    unlisted: dict[str, Any] = {
        name: (SkipJsonSchema[fields[name].rebuild_annotation()], fields[name].default)  # type: ignore[misc]
        for name in _LATER_ARGUMENTS.get(type(tool), ())
    }
    older.description = _DESCRIPTIONS[type(tool)]
    older.arguments = create_model(tool.arguments.__name__, __base__=tool.arguments, **unlisted)
    if isinstance(older, PythonInterpreter):
        older.keeps_variables = False
    return older
