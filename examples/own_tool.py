"""Your own question, with a tool of your own."""

import asyncio

from parallel_synthesis import AgentSettings, EngineSettings, MethodSettings, Team, ToolSettings


def berth_of(boat: str) -> str:
    """Look up the berth at which a boat lies."""
    return "The Heron lies at berth 41." if "heron" in boat.lower() else "There is no such boat."


async def main() -> None:
    async with Team(
        EngineSettings("HuggingFaceTB/SmolLM2-1.7B-Instruct"),
        MethodSettings("parallel_kv"),
        AgentSettings(max_new_tokens=96, temperature=0.3),
        tools=[berth_of],
        built_in_tools=ToolSettings(disable_web=True, disable_python_interpreter=True),
    ) as team:
        row = await team.ask("At which berth does the boat Heron lie? Call berth_of to find out.")
    print(row.prediction, [call.name for agent in row.agents for call in agent.tool_calls])


if __name__ == "__main__":
    asyncio.run(main())
