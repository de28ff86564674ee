"""Sub-questions that are researched at once, and then put together."""

import asyncio
import sys

from parallel_synthesis import AgentSettings, EngineSettings, Team


def tonnage_of(boat: str) -> str:
    """Look up a boat's tonnage in the register."""
    return "The Heron has 412 tons." if "heron" in boat.lower() else "The Skua has 96 tons."


async def main(model: str = "ibm-granite/granite-4.0-350m") -> None:
    agent = AgentSettings(max_new_tokens=64, max_tool_steps=2, temperature=0)
    async with Team(EngineSettings(model), agent=agent, tools=[tonnage_of], built_in_tools=None) as team:
        branches = await team.fork(["What is the tonnage of the Heron?", "What is the tonnage of the Skua?"])
        print([branch.answer for branch in branches])
        row = await team.join(branches, "Which boat is heavier, the Heron or the Skua?")
    print(row.prediction)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
