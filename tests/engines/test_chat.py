"""The traps of real chat templates."""

from transformers import AutoTokenizer

from parallel_synthesis.chat.template import ChatFormat
from parallel_synthesis.system.hub import fetch_folder
from parallel_synthesis.transcript.messages import Message
from tests.support.models import small_folder

OPENING = [Message(role="system", content="Be brief."), Message(role="user", content="Hello")]


def test_smollm3_gets_no_date_and_a_closed_system_turn():
    tokenizer = AutoTokenizer.from_pretrained(fetch_folder("HuggingFaceTB/SmolLM3-3B", ["*.json", "*.jinja"], "model"))
    chat = ChatFormat(tokenizer, thinking=False)
    assert chat.render(OPENING).startswith("<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\n")
    assert chat.decode(chat.next_turn("Hi")).endswith("Hi<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n")
    plain = chat.control_tokens.defuse("".join(tokenizer.get_added_vocab()))
    assert not set(chat.encode(plain)) & set(tokenizer.added_tokens_decoder)


def test_a_template_that_rewrites_history_changes_no_earlier_token():
    tokenizer = AutoTokenizer.from_pretrained(small_folder())
    tokenizer.chat_template = (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content.split('</think>')[-1] }}<|im_end|>\n"
        "{% endfor %}<|im_start|>assistant\n{% if not enable_thinking %}<think></think>{% endif %}"
    )
    chat = ChatFormat(tokenizer, thinking=False)
    turn = "<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n<think></think>"
    assert chat.decode(chat.next_turn("Hi")) == turn
    assert chat.end_of_turn == tokenizer.convert_tokens_to_ids("<|im_end|>")
