"""Which runs are offered the shell and the browser."""

import pytest

from parallel_synthesis import UserError
from tests.support.commands import execute, server_flags, write_tasks
from tests.support.servers import scripted
from tests.tools.conftest import needs_browser

pytestmark = needs_browser

CORE = ["search", "visit", "parse_file", "PythonInterpreter"]


@pytest.fixture
def offered(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tasks(tmp_path / "t.jsonl", [{"Question": "Which?"}, {"Question": "And which?"}])
    chat = server(scripted(lambda _: "<answer>7</answer>"))

    async def run(*flags):
        common = ["--tasks", "t.jsonl", "--method", "baseline", "--python_sandbox", "none", "--output_dir", "run"]
        await execute(*common, *server_flags(chat), *flags)
        body = chat.requests[-1].json
        names = [tool["function"]["name"] for tool in body.get("tools", ())]
        return names or [name for name in (*CORE, "shell", "browser") if f'"{name}"' in body["messages"][0]["content"]]

    return run


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        ([], [*CORE, "shell", "browser"]),
        (["--disable_web"], [*CORE[2:], "shell"]),
        (["--disable_python_interpreter"], [*CORE[:3], "browser"]),
        (["--prompts", "paper"], CORE),
        (["--prompts", "paper", "--use_tools", "shell"], ["shell"]),
    ],
)
async def test_by_flags(offered, flags, names):
    assert await offered(*flags) == names


async def test_a_missing_browser_is_told_first_and_a_resume_keeps_its_tools(offered, monkeypatch, caplog):
    monkeypatch.setenv("BROWSER_PATH", "/no/such/program")
    with pytest.raises(UserError, match="names no program"):
        await offered("--use_tools", "browser")
    assert await offered("--max_samples", 1) == [*CORE, "shell"]
    assert "Agents have no browser" in caplog.text
    monkeypatch.delenv("BROWSER_PATH")
    assert await offered("--max_samples", 2) == [*CORE, "shell"]


async def test_a_users_own_shell_takes_the_place_of_ours(offered, tmp_path):
    (tmp_path / "own.py").write_text("def shell(line: str) -> str:\n    return line\n")
    assert await offered("--tools", "own.py") == [*CORE, "browser", "shell"]
