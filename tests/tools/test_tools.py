import pytest

from parallel_synthesis.gaia.dataset import DEMO_TASKS


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("notice.txt", "Quarnby"),
        ("rainfall.csv", "Tessel,88"),
        ("loans.xlsx", "Knots"),
        ("regatta.docx", "Skua | 55"),
    ],
)
async def test_parse_file(tools, name, shown):
    assert shown in (await tools(DEMO_TASKS.with_name(name))("parse_file", {"files": [name]})).result


async def test_python_is_stopped_and_keeps_its_output(tools):
    record = await tools(sandbox="auto", tool_py_timeout=2)("PythonInterpreter", "print('so far')\nwhile True: pass")
    assert record.result == "so far\nError: the code timed out after 2 s, and was stopped."


async def test_search_and_visit(tools, server):
    serper = server(lambda request: {"organic": [{"title": request.json["q"], "link": "https://a.example"}]})
    jina = server(lambda request: f"Title: A\n\nMarkdown Content:\n{request.path}")
    call = tools(serper_key_id="key", serper_url=serper.url, jina_url=jina.url)
    assert "tides\nhttps://a.example" in (await call("search", {"query": "tides"})).result
    assert "/https://a.example" in (await call("visit", {"url": "https://a.example"})).result
