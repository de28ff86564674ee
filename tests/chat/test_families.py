"""Each family through its real chat template. The template itself writes what the model would, and is the oracle."""

import datetime
import json
import re
from dataclasses import dataclass
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from jinja2 import Template
from transformers import AutoTokenizer

from parallel_synthesis.chat.answers import find_answer
from parallel_synthesis.chat.control_tokens import ControlTokens
from parallel_synthesis.chat.reader import read_reply
from parallel_synthesis.chat.template import ChatFormat
from parallel_synthesis.chat.turns import portable_text
from parallel_synthesis.engines.backend import TokenResult
from parallel_synthesis.engines.local import LocalEngine
from parallel_synthesis.engines.protocol import Sampling
from parallel_synthesis.errors import UserError
from parallel_synthesis.spec.team import AgentSettings
from parallel_synthesis.spec.tools import Environment, ToolSettings
from parallel_synthesis.system.hub import fetch_folder
from parallel_synthesis.team.agent.loop import Agent
from parallel_synthesis.team.prompts import Prompts, named_set
from parallel_synthesis.tools.toolbox import Toolbox
from parallel_synthesis.transcript.messages import Call, Message, as_function
from parallel_synthesis.transcript.records import ToolCallRecord
from tests.support.models import GRANITE
from tests.support.templates import real_template, tokenizer_with

SCHEMAS = Toolbox.standard(ToolSettings(python_sandbox="none"), Environment()).schemas
# So that a result stands in the prompt as the template alone would write it.
NO_REMINDER = named_set()["nudges.jinja"].replace('"reminder"', '""')
DAY = datetime.date(2031, 3, 9)
DEEPSEEK_END = "<\uff5cend\u2581of\u2581sentence\uff5c>"
CALLS = [
    Call("parse_file", {"files": ["a b.txt", "2024"], "page": 2}, id="call00001"),
    Call("PythonInterpreter", {"code": 'if 1 < 2:\n    print({"a": "<b>"})'}, id="call00002"),
]


@dataclass
class Model:
    template: str
    eos: str = "<|im_end|>"
    after_calls: str | None = None
    """Its stop token behind a call, where that is another."""
    opens_thought: bool = False


MODELS = {
    "Qwen2.5": Model("qwen2_5"),
    "Qwen3": Model("qwen3"),
    "Qwen3-Thinking-2507": Model("qwen3_thinking_2507", opens_thought=True),
    "Qwen3-Coder": Model("qwen3_coder"),
    "Qwen3.5": Model("qwen3_5_think", opens_thought=True),
    "Qwen3.8": Model("qwen3_8", opens_thought=True),
    "Nemotron 3": Model("nemotron_3_nano", opens_thought=True),
    "GLM-4.5": Model("glm4moe", "<|user|>", "<|observation|>"),
    "GLM-4.7": Model("glm4_7", "<|user|>", "<|observation|>", opens_thought=True),
    "GLM-5.3": Model("glm5_3", "<|user|>", "<|observation|>", opens_thought=True),
    "Llama 3.1": Model("llama3_1", "<|eot_id|>"),
    "Llama 3.2": Model("llama3_2", "<|eot_id|>"),
    "Mistral Medium 3.5": Model("mistral_medium_3_5", "</s>"),
    "Mistral Large 4": Model("mistral_large_4", "</s>"),
    "gpt-oss": Model("gptoss", "<|return|>", "<|call|>"),
    "Gemma 4": Model("gemma4", "<turn|>", "<|tool_response>"),
    "DeepSeek V4": Model("deepseekv4_1_flash", DEEPSEEK_END, opens_thought=True),
    "Granite 4": Model(GRANITE, "<|end_of_text|>"),
}
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def tokenizer_of(model):
    if "/" in model.template:
        return AutoTokenizer.from_pretrained(fetch_folder(model.template, ["*.json", "*.jinja"], "model"))
    return tokenizer_with(real_template(model.template), model.eos)


class Recital:
    """A backend that says what it is given to say, and then the stop token."""

    pool = None

    def __init__(self, chat, replies):
        self.chat, self.replies, self.prompts = chat, iter(replies), []

    async def generate(self, request):
        self.prompts.append(self.chat.decode(request.token_ids))
        return TokenResult(self.chat.encode(next(self.replies)), 0, 0.0)

    def end_session(self, session):
        pass


def engine_for(tokenizer, replies):
    chat = ChatFormat(tokenizer, date=DAY)
    files = SimpleNamespace(
        chat=chat,
        context_length=2**15,
        config=SimpleNamespace(num_hidden_layers=1),
        stop_ids={chat.end_of_turn, chat.end_of_calls},
    )
    return LocalEngine(files, Recital(chat, replies), 1)


async def run_agent(engine, tool_format="native", result="Tessel"):
    async def call_tool(name, arguments):
        return ToolCallRecord(name=name, arguments=arguments, result=f"{result} from {name}", ok=True)

    prompts = Prompts(named_set() | {"nudges.jinja": NO_REMINDER}, tool_format=tool_format, date=DAY)
    conversation = engine.start(prompts.opening(SCHEMAS, "Where?", []))
    agent = Agent("A", "a", "single", "t", "Where?", engine, conversation, SCHEMAS, call_tool, prompts, AgentSettings())
    return (await agent.run()).record


def transcript(model, tokenizer):
    """The template's own text for two tool turns and an answer: each prompt, and what the model adds to it."""
    opening = Prompts(tool_format="native", date=DAY).opening(SCHEMAS, "Where?", [])
    turns = [{"role": message.role, "content": message.content} for message in opening]
    options = {"tools": list(map(as_function, SCHEMAS)), "date_string": "09 Mar 2031"}
    thought = {"reasoning_content": "I should look.", "thinking": "I should look."}

    def render(turns, more):
        with patch("transformers.utils.chat_template_utils.datetime", SimpleNamespace(now=lambda: DAY)):
            return tokenizer.apply_chat_template(
                turns, tokenize=False, add_generation_prompt=more, enable_thinking=True, **options
            )

    prompts, replies = [], []
    for call in CALLS:
        prompts.append(render(turns, True))
        entry = {"id": call.id, "type": "function", "function": call.bare()}
        turns.append({"role": "assistant", "content": "", "tool_calls": [entry], **thought})
        turns.append(
            {"role": "tool", "content": f"Tessel from {call.name}", "tool_call_id": call.id, "name": call.name}
        )
        stop = model.after_calls or model.eos
        replies.append(render(turns, True).removeprefix(prompts[-1]).partition(stop)[0] + stop)
    prompts.append(render(turns, True))
    turns.append({"role": "assistant", "content": "<answer>Tessel</answer>", **thought})
    replies.append(render(turns, False).rpartition("Tessel from PythonInterpreter")[2])
    replies[-1] = replies[-1].removeprefix(prompts[-1].rpartition("PythonInterpreter")[2]).partition(model.eos)[0]
    replies[-1] += model.eos
    return prompts, replies


@every_model
@pytest.mark.slow
async def test_two_tool_turns_give_the_templates_own_text(model):
    tokenizer = tokenizer_of(model)
    prompts, replies = transcript(model, tokenizer)
    engine = engine_for(tokenizer, replies)
    assert engine.takes_tools
    record = await run_agent(engine)

    assert [(call.name, call.arguments, call.call_id) for call in record.tool_calls] == [
        (call.name, call.arguments, call.id) for call in CALLS
    ]
    assert (record.final_answer, [turn.finish for turn in record.turns]) == ("Tessel", ["stop"] * 3)
    assert engine.backend.prompts == prompts
    assert [message.role for message in record.messages[2:]] == ["assistant", "tool"] * 2 + ["assistant"]
    for message in record.messages[2::2]:  # another model can read it too
        assert [call.bare() for call in read_reply(portable_text(message)).calls] == [c.bare() for c in message.calls]


@every_model
async def test_a_page_cannot_bring_in_any_marker_of_the_template(model):
    tokenizer = tokenizer_of(model)
    markers = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
    _, replies = transcript(model, tokenizer)

    async def special_tokens(result):
        record = await run_agent(engine_for(tokenizer, replies), result=result)
        return [token for token in record.token_ids if token in tokenizer.added_tokens_decoder]

    assert await special_tokens("".join(markers)) == await special_tokens("Tessel")


@every_model
def test_a_server_with_no_tokenizer_defuses_the_markers_of_a_conversation(model):
    tokenizer = tokenizer_of(model)
    plain = ControlTokens().defuse(transcript(model, tokenizer)[0][-1])
    assert not set(tokenizer.encode(plain, add_special_tokens=False)) & set(tokenizer.added_tokens_decoder)


@every_model
async def test_a_draft_in_a_thought_that_the_template_opened_is_not_real(model):
    engine = engine_for(tokenizer_of(model), ["It may be <answer>9</answer>, but let me see"])
    reading = (await engine.start([Message(role="user", content="Where?")]).reply(Sampling(99), SCHEMAS)).reading
    assert (reading.answer(find_answer), bool(reading.reasoning)) == (
        (None, True) if model.opens_thought else ("9", False)
    )


@every_model
async def test_a_begun_reply_is_no_thought(model):
    closing = "</think>" * model.opens_thought
    engine = engine_for(tokenizer_of(model), [f"{closing}Hm.{model.eos}"] * 2 + [f"Tessel**, I think.{model.eos}"])
    record = await run_agent(engine)
    assert (record.final_answer, record.messages[-1].reasoning) == ("Tessel", "")
    assert "Where?" in record.messages[-2].content


@pytest.mark.parametrize("name", ["llama3_1", "qwen3_coder", "gemma4", "mistral_large_4"])
async def test_every_call_of_a_reply_gets_its_result(name):
    model = next(model for model in MODELS.values() if model.template == name)
    two = "; ".join(json.dumps(call.bare()) for call in CALLS)
    engine = engine_for(tokenizer_of(model), [two + model.eos, f"<answer>1</answer>{model.eos}"])
    await run_agent(engine)
    assert engine.backend.prompts[1].count("Tessel from") == 2


async def test_smollm3_keeps_its_tools_and_the_runs_date():
    tokenizer = tokenizer_of(Model("HuggingFaceTB/SmolLM3-3B"))
    call = f"<tool_call>\n{json.dumps(CALLS[0].bare())}\n</tool_call><|im_end|>"
    engine = engine_for(tokenizer, [call, call, "<answer>1</answer><|im_end|>"])
    await run_agent(engine)
    first, second, third = engine.backend.prompts
    assert "Today Date: 09 March 2031" in first
    assert "'name': 'parse_file'" in first
    assert second == f"{first}{call}\n<|im_start|>user\nTessel from parse_file<|im_end|>\n<|im_start|>assistant\n"
    assert "You have made this same" in third
    assert re.sub(r"\n\nYou have made this same [^<]*", "", third) == second + second.removeprefix(first)


@pytest.mark.parametrize("name", ["deepseekv3_v4", "deepseekv3_v6"])
async def test_deepseek_v3_lists_no_tools_so_it_gets_tags_and_may_answer_in_its_own_form(name):
    tokenizer = tokenizer_with(real_template(name), DEEPSEEK_END)

    def written(call):
        turns = [
            {"role": "user", "content": "u"},
            {"role": "assistant", "content": None, "tool_calls": [call.nested()]},
        ]
        # Not through transformers, which drops the null content that these templates ask for.
        return Template(tokenizer.chat_template).render(messages=turns).rpartition("Assistant\uff5c>")[2].strip()

    engine = engine_for(tokenizer, [*map(written, CALLS), f"<answer>1</answer>{DEEPSEEK_END}"])
    assert not engine.takes_tools
    record = await run_agent(engine, "tags")
    assert [(call.name, call.arguments) for call in record.tool_calls] == [(c.name, c.arguments) for c in CALLS]


async def test_mirothinker_calls_in_its_own_form_over_qwen3s_template():
    def written(call):
        inside = f"<tool_name>{call.name}</tool_name>\n<arguments>\n{json.dumps(call.arguments)}\n</arguments>"
        return (
            f"<think>So.</think>\n<use_mcp_tool>\n<server_name>tools</server_name>\n{inside}\n</use_mcp_tool><|im_end|>"
        )

    engine = engine_for(tokenizer_of(MODELS["Qwen3"]), [*map(written, CALLS), "<answer>1</answer><|im_end|>"])
    record = await run_agent(engine)
    assert [(call.name, call.arguments) for call in record.tool_calls] == [(c.name, c.arguments) for c in CALLS]


async def test_an_unknown_family_is_native_only_if_its_tokenizer_says_how_to_read_it():
    tokenizer = tokenizer_with(
        real_template("qwen2_5").replace("tool_call>", "invocation>").replace('{"name', '! {"name')
    )
    tokenizer.chat_template = tokenizer.chat_template.replace("}\\n</invocation>", " }\\n</invocation>")
    assert not ChatFormat(tokenizer).takes_tools
    call = {"open": "<invocation>\n!", "close": "</invocation>", "content": "json", "repeats": True}
    tokenizer.response_template = {
        "start_anchor": "<|im_start|>assistant\n",
        "fields": {"tool_calls": call, "content": {}},
    }
    reply = f"<invocation>\n! {json.dumps(CALLS[0].bare())}\n</invocation><|im_end|>"
    engine = engine_for(tokenizer, [reply, "<answer>1</answer><|im_end|>"])
    record = await run_agent(engine)
    assert ([call.arguments for call in record.tool_calls], record.final_answer) == ([CALLS[0].arguments], "1")
    assert engine.backend.prompts[1].startswith(
        f"{engine.backend.prompts[0]}{reply}\n<|im_start|>user\n<tool_response>"
    )


def test_a_template_with_no_system_turn_gets_that_text_with_the_question():
    chat = ChatFormat(tokenizer_with(real_template("gemma")))
    messages = [Message(role="system", content="Be brief."), Message(role="user", content="Hello")]
    assert "user\nBe brief.\n\nHello" in chat.render(messages)


def test_reasoning_effort_reaches_a_template_that_takes_it_and_is_refused_by_any_other():
    chat = ChatFormat(tokenizer_of(MODELS["gpt-oss"]), reasoning_effort="high")
    assert "Reasoning: high" in chat.render([Message(role="user", content="Hello")])
    with pytest.raises(UserError, match="--reasoning_effort"):
        ChatFormat(tokenizer_of(MODELS["Qwen3"]), reasoning_effort="high")
