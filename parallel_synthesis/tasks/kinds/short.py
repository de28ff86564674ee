"""Answers of a few words between answer tags, as GAIA's rules want them."""

from parallel_synthesis.chat.answers import find_answer
from parallel_synthesis.tasks.answer_format import AnswerFormat

SHORT_ANSWER = AnswerFormat(
    find=find_answer,
    instructions=(
        "Once a result shows the answer, say what it shows and put the short answer between <answer> and </answer>. "
        "It is a number, a few words, or a comma-separated list, with no units, thousands separators, articles or "
        "abbreviations unless the question asks for them."
    ),
    example="<answer>...</answer>",
    request="the short answer between <answer> and </answer>",
    noun="an <answer>",
    last_request="Answer in a few words.",
    reply_start="The answer is **",
    is_phrase=True,
)
