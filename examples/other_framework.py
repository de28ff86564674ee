"""Transcripts that another framework has made, as OpenAI messages, joined."""

import json
import sys

from parallel_synthesis import AgentSettings, EngineSettings, Team


def transcript(query: str, found: str) -> list[dict]:
    search = {"name": "search", "arguments": json.dumps({"query": query})}
    return [
        {"role": "user", "content": f"Research this: {query}"},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "type": "function", "function": search}]},
        {"role": "tool", "tool_call_id": "1", "content": found},
        {"role": "assistant", "content": f"The timetable says: {found}"},
    ]


def main(model: str = "ibm-granite/granite-4.0-350m") -> None:
    transcripts = [
        transcript("the night ferry from Orrin", "The night ferry from Orrin is the Heron."),
        transcript("where boats sail", "The Skua sails to Vesk. The Heron sails to Tessel."),
    ]
    with Team(
        EngineSettings(model), agent=AgentSettings(max_new_tokens=48, temperature=0), built_in_tools=None
    ) as team:
        branches = team.fork_sync(transcripts, run=False)
        print(team.join_sync(branches, "Where does the Heron sail?").prediction)


if __name__ == "__main__":
    main(*sys.argv[1:])
