"""Checking a value against a dataset's JSON Schema."""

from typing import Any

from jsonschema import Draft202012Validator, exceptions, validators
from referencing import Registry

from parallel_synthesis.errors import describe

_WHOLE_NUMBERS = Draft202012Validator.TYPE_CHECKER.redefine("integer", lambda _, value: type(value) is int)
# A function that is declared to take an int may well fail on 4.0, which JSON Schema lets pass.
_ArgumentsValidator = validators.extend(Draft202012Validator, type_checker=_WHOLE_NUMBERS)


def schema_fault(value: Any, schema: Any, *, as_arguments: bool = False) -> str | None:
    try:
        kind = _ArgumentsValidator if as_arguments else validators.validator_for(schema, Draft202012Validator)
        # With a registry of its own, a $ref is never fetched from the web.
        fault = exceptions.best_match(kind(schema, registry=Registry()).iter_errors(value))
    except Exception as error:  # a schema that is none makes the library raise whatever it runs into
        return f"the schema itself is faulty ({describe(error)[:100]})"
    return None if fault is None else f"{fault.json_path.removeprefix('$.')}: {fault.message[:200]}"
