"""The typed functions of a user's Python file, as tools."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, TypeAdapter

from parallel_synthesis.errors import describe
from parallel_synthesis.tools import function_file
from parallel_synthesis.tools.function import FunctionTool
from parallel_synthesis.transcript.messages import Call, as_json

DEFAULT_FILE = "sample_tools.py"


class Function:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._tool = tool = FunctionTool(function, name)
        self.hints = tool.hints
        parameters = tool.arguments.model_json_schema()
        for part in (parameters, *parameters["properties"].values()):
            part.pop("title", None)
            if part.get("default", ...) is None:
                del part["default"]
        self.schema = {"name": name, "description": tool.description, "parameters": parameters}

    async def run(self, call: Call) -> str:
        """The result as JSON text. A failure is a result too, for the model to read."""
        try:
            if not isinstance(call.arguments, dict):
                raise ValueError("the arguments are not a JSON object")
            arguments = {name: coerce(value, self.hints.get(name, Any)) for name, value in call.arguments.items()}
            return as_json(await self._tool.call(arguments))
        except Exception as error:
            return as_json(f"Error executing {call.name}: {describe(error)}")


def coerce(value: Any, hint: Any) -> Any:
    """The value as the hinted type, where nothing is lost: "4" is an int, and 2.9 and "6cm" stay as they are."""
    readings = [value]
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            readings.append(json.loads(value))
        readings.append([item.strip() for item in value.split(",")])
    adapter: TypeAdapter[Any] = TypeAdapter(list[hint], config=ConfigDict(coerce_numbers_to_str=True))
    for reading in readings:
        with suppress(ValueError):
            return adapter.validate_python([reading])[0]
    return value


def load_functions(path: Path) -> dict[str, Function]:
    """Runs the file. Functions that it imports, and those that start with an underscore, are no tools."""
    return function_file.load_functions(path, Function)
