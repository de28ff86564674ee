"""A row of either Hermes task: its prompt, and the verdict on a reply."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from parallel_synthesis.callcheck.asking import render, with_system
from parallel_synthesis.callcheck.hermes.schemas import schema_fault
from parallel_synthesis.callcheck.hermes.settings import HermesOptions
from parallel_synthesis.callcheck.matcher import HERMES, SAME_VALUES, calls_difference, value_difference
from parallel_synthesis.callcheck.rows import decoded
from parallel_synthesis.chat.family import CallSyntaxError
from parallel_synthesis.chat.reader import read_tags
from parallel_synthesis.chat.tags import without_thinking, write_calls
from parallel_synthesis.chat.values import parse_value
from parallel_synthesis.transcript.messages import Call, Message, as_json

_EXAMPLES = [
    {"request": "When is high tide at Oban?", "reply": write_calls([Call("high_tide", {"port": "Oban"})])},
    {
        "request": "Set timers for 3 and for 10 minutes.",
        "reply": write_calls([Call("set_timer", {"minutes": 3}), Call("set_timer", {"minutes": 10})]),
    },
]


def _listed(value: Any) -> Any:
    value = decoded(value)
    return [value] if isinstance(value, dict) else value


def _with_known_role(turn: Message) -> Message:
    """A chat template would write any other role into the prompt, or drop the turn, without a word."""
    if (role := turn.role.strip().lower()) not in ("system", "user", "assistant", "tool"):
        raise ValueError(f"the role {turn.role} is not system, user, assistant or tool")
    return Message(role=role, content=turn.content)


_Prompt = Annotated[
    list[Annotated[Message, AfterValidator(_with_known_role)]], Field(min_length=1), BeforeValidator(decoded)
]
_Objects = Annotated[list[dict[str, Any]], BeforeValidator(_listed)]


@dataclass(frozen=True)
class Verdict:
    parsed: Any = None
    fault: str | None = None


class CallsCase(BaseModel):
    stem: ClassVar[str] = "function_calling"
    dataset: ClassVar[str] = "NousResearch/func-calling-eval"
    max_new_tokens: ClassVar[int] = 2048

    prompt: _Prompt
    tools: _Objects
    completion: _Objects

    def messages(self, options: HermesOptions) -> list[Message]:
        examples = _EXAMPLES[: options.num_fewshot or 0]
        system = render("calls", tools=as_json(self.tools), examples=examples, scratch_pad=options.scratch_pad)
        return with_system(system, self.prompt)

    @property
    def right_reply(self) -> str:
        return write_calls(map(Call.read, self.completion)) or "None of the functions is needed for this."

    def judge(self, reply: str) -> Verdict:
        reading = read_tags(reply.rpartition("</scratch_pad>")[2])
        if reading.format_errors:
            return Verdict(fault=f"a call is malformed: {reading.format_errors[0]}")
        calls = reading.calls
        fault = next(filter(None, map(self._invalidity, calls)), None)
        fault = fault or calls_difference([Call.read(entry) for entry in self.completion], calls, HERMES)
        return Verdict([call.bare() for call in calls], fault)

    def _invalidity(self, call: Call) -> str | None:
        functions = [tool.get("function", tool) for tool in self.tools]
        function = next((f for f in functions if isinstance(f, dict) and f.get("name") == call.name), None)
        if function is None:
            return f"there is no function {call.name}"
        if not isinstance(call.arguments, dict):
            return f"{call.name}: the arguments are not an object"
        schema = function.get("parameters") or {}
        required = schema.get("required") if isinstance(schema, dict) else None
        # Null for an optional argument means that it is not given.
        given = {k: v for k, v in call.arguments.items() if v is not None or (type(required) is list and k in required)}
        fault = schema_fault(given, schema, as_arguments=True)
        return fault and f"{call.name} breaks its schema: {fault}"


class JsonCase(BaseModel):
    stem: ClassVar[str] = "json_mode"
    dataset: ClassVar[str] = "NousResearch/json-mode-eval"
    max_new_tokens: ClassVar[int] = 512

    prompt: _Prompt
    json_schema: Annotated[dict[str, Any], BeforeValidator(decoded)] = Field(alias="schema")
    completion: Any

    def messages(self, options: HermesOptions) -> list[Message]:
        return self.prompt

    @property
    def right_reply(self) -> str:
        return self.completion if isinstance(self.completion, str) else as_json(self.completion)

    def judge(self, reply: str) -> Verdict:
        expected = decoded(self.completion)
        try:
            value = parse_value(without_thinking(reply))
        except CallSyntaxError as error:
            fenced = ", since it has a code fence" * ("```" in reply)
            return Verdict(fault=f"the whole reply is not JSON{fenced}: {error}")
        fault = schema_fault(value, self.json_schema)
        return Verdict(
            value, f"it breaks the schema: {fault}" if fault else value_difference(expected, value, SAME_VALUES)
        )


Case = CallsCase | JsonCase
