"""A language model with a tag in place of each key and value. One wrong slot changes all that it says after."""

EOS = 2
_PRIME = 8_388_593  # below 2**24, so float32 holds a tag exactly


def digest(tags, start=1):
    for tag in tags:
        start = (start * 48_271 + tag) % _PRIME
    return start


def extend(tags, token_ids):
    """`tags`, and behind them one for each token. Like a key, a tag depends on everything before it."""
    tags, state = list(tags), digest(tags)
    for token in token_ids:
        tags.append(digest([token, token], state))
        state = digest(tags[-1:], state)
    return tags


def next_token(tags):
    state = digest(tags)
    return EOS if state % 41 == 0 else 3 + state % 40_000


def generate(spliced, prompt, max_tokens, ignore_eos=False):
    """What an engine must sample behind these spliced tags and this prompt, and the tags that it must hold by then."""
    tags = extend(spliced, prompt)
    sampled = [next_token(tags)]
    while len(sampled) < max_tokens and (ignore_eos or sampled[-1] != EOS):
        tags = extend(tags, sampled[-1:])
        sampled.append(next_token(tags))
    return sampled, tags
