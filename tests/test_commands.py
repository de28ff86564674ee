"""What holds for every command."""

import subprocess
import sys

import pytest

from parallel_synthesis.cli.main import COMMANDS
from tests.support.commands import run, succeeded

HELP_OF_ALL = """
import contextlib, sys
from parallel_synthesis.cli.main import COMMANDS, main
for name in COMMANDS:
    sys.argv[1:] = [*name.split(), "--help"]
    with contextlib.suppress(SystemExit):
        main()
assert "torch" not in sys.modules
"""


@pytest.mark.slow
def test_every_command_has_its_help_without_torch():
    printed = succeeded(subprocess.run([sys.executable, "-c", HELP_OF_ALL], capture_output=True, text=True))
    assert all(f"usage: parallel-synthesis {name}" in printed for name in COMMANDS)


@pytest.mark.slow
def test_doctor_names_remedies_and_shows_no_key(tmp_path):
    (tmp_path / ".env").write_text("SERPER_KEY_ID=not-a-real-key\n")
    env = {"PATH": str(tmp_path), "HF_HOME": str(tmp_path), "HF_TOKEN": ""}
    printed = succeeded(run("parallel-synthesis", "doctor", cwd=tmp_path, env=env))
    for words in ("install bubblewrap", "tesseract-ocr", "install ffmpeg", "hf auth login", "ok  SERPER_KEY_ID"):
        assert words in printed
    assert "not-a-real-key" not in printed


@pytest.mark.parametrize(
    ("model_type", "on_transformers", "on_vllm"),
    [
        ("gemma2", "all methods", "all methods"),
        ("mistral", "all methods", "baseline"),
        ("qwen3_next", "no", "baseline"),
    ],
)
def test_doctor_judges_a_model_without_its_weights(model_type, on_transformers, on_vllm, tmp_path):
    from parallel_synthesis.cli.model_findings import examine_model
    from tests.support.models import AutoTokenizer, small_folder, tiny_config

    tiny_config(model_type).save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained(small_folder()).save_pretrained(tmp_path)
    found = {each.subject: each.state for each in examine_model(str(tmp_path))}
    assert found["On transformers"].startswith(on_transformers) and found["On vllm"].startswith(on_vllm)
    assert found["Tool calls"].startswith("tags") and ("questions of" in found["Memory"]) == (
        model_type != "qwen3_next"
    )
