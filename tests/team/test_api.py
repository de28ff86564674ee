import re
from pathlib import Path

import parallel_synthesis
from parallel_synthesis import EngineSettings, MethodSettings, Team, ToolError
from tests.support.servers import call, scripted, turn_of


def berth_of(boat: str, schema: int = 1) -> dict:
    """Look up a berth."""
    if boat != "Heron":
        raise ToolError("There is no such boat.")
    return {"berth": 40 + schema}


async def test_a_team_uses_a_tool_of_your_own(server):
    def script(body):
        calls = call("berth_of", boat="Heron", schema="2") + call("berth_of", boat="Swan") + call("berth_of")
        return "<answer>42</answer>" if turn_of(body) else calls

    served = server(scripted(script))
    engine = EngineSettings("scripted", "openai", base_url=served.url)
    async with Team(engine, MethodSettings("text_mas", 2), tools=[berth_of], built_in_tools=None) as team:
        row = await team.ask("Where is the Heron?", gold="42")
    assert (row.correct, len(row.agents)) == (True, 3)
    assert [record.result for record in row.agents[0].tool_calls] == [
        '{"berth": 42}',
        "Error: There is no such boat.",
        "Error: boat: Field required. berth_of takes: boat, schema.",
    ]
    assert served.requests[0].json["tools"][0]["function"]["description"] == "Look up a berth."


def test_every_public_name_exists_and_is_documented():
    documented = set(re.findall(r"`(\w+)", (Path(__file__).parents[2] / "docs/python.md").read_text()))
    assert {getattr(parallel_synthesis, name).__name__ for name in parallel_synthesis.__all__} <= documented
