"""Documents that are read once, and asked many questions."""

import sys

from parallel_synthesis import AgentSettings, EngineSettings, MethodSettings, Team

DOCUMENTS = [
    "The ferry Heron was built at Orrin in 1871. She carries 140 passengers, and sails to Tessel every night.",
    "The tug Skua was built at Vesk in 1902. She has a crew of four, and tows barges up the river Lenne.",
    "The lighthouse at Quarnby is 31 metres tall. Its lamp was first lit in 1866, and is now run by a timer.",
]
QUESTIONS = ["Where was the tug Skua built?", "How many passengers does the Heron carry?"]


def main(model: str = "ibm-granite/granite-4.0-350m") -> None:
    method = MethodSettings("parallel_kv", min_cached_tokens=16)  # by default, texts this short are read as text
    greedy = AgentSettings(max_new_tokens=48, temperature=0)
    with Team(EngineSettings(model), method, greedy, built_in_tools=None) as team:
        branches = team.fork_sync(DOCUMENTS, run=False)
        for question in QUESTIONS:
            print(question, team.join_sync(branches, question).prediction)


if __name__ == "__main__":
    main(*sys.argv[1:])
