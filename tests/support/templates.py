"""Real chat templates, as the trl package ships them, on a small tokenizer with no weights."""

import re
from importlib.metadata import distribution

from transformers import AutoTokenizer

from tests.support.models import small_folder

_MARKER = re.compile(r"<[|\uff5c][^<>\s\"']+[|\uff5c]>|<\|\w+>|<\w+\|>|\[/?[A-Z_]{4,}\]")


def real_template(name):
    return distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja").read_text("utf-8")


def tokenizer_with(template, eos="<|im_end|>"):
    """The template's markers are special tokens, as in the model's own tokenizer."""
    tokenizer = AutoTokenizer.from_pretrained(small_folder())
    tokenizer.add_special_tokens({"eos_token": eos, "bos_token": "<s>"})
    tokenizer.add_tokens(sorted(set(_MARKER.findall(template))), special_tokens=True)
    tokenizer.chat_template = template
    return tokenizer
