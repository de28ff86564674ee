"""The typed functions of a user's Python file."""

import importlib.util
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import PydanticUserError

from parallel_synthesis.errors import UserError, describe

Made = TypeVar("Made")


def load_functions(path: Path, make: Callable[[str, Callable[..., Any]], Made]) -> dict[str, Made]:
    """Runs the file. Functions that it imports, and those that start with an underscore, are left out."""
    spec = importlib.util.spec_from_file_location(f"user_tools_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise UserError(f"There is no Python file {path}. Name the file of tools with --tools.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent.resolve()))
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise UserError(f"{path} failed to load: {describe(error)}") from error
    functions = {}
    for name, value in vars(module).items():
        if inspect.isfunction(inspect.unwrap(value)) and value.__module__ == spec.name and not name.startswith("_"):
            try:
                functions[name] = make(name, value)
            except (PydanticUserError, NameError) as error:
                raise UserError(f"{path}: the type hints of {name} give no schema: {describe(error)[:150]}") from error
    if not functions:
        raise UserError(f"{path} defines no functions.")
    return functions
