"""What a model's tokens cost."""

from dataclasses import dataclass

from parallel_synthesis.transcript.usage import Usage

_CACHE_WRITE_FACTOR = 1.25  # at OpenAI and at Anthropic


@dataclass(frozen=True)
class Rates:
    """For a million tokens."""

    input: float
    output: float
    cached: float | None = None
    cache_write: float | None = None
    above_tokens: int = 0
    """They hold for requests with a longer prompt than this."""

    def of(self, usage: Usage) -> float:
        cached = self.input if self.cached is None else self.cached
        written = self.input * _CACHE_WRITE_FACTOR if self.cache_write is None else self.cache_write
        plain = usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens
        read = self.input * plain + cached * usage.cached_tokens + written * usage.cache_write_tokens
        return (read + self.output * usage.output_tokens) / 1e6


@dataclass(frozen=True)
class Tariff:
    rates: tuple[Rates, ...]
    """By rising length of the prompt."""
    listed_for: str | None = None
    """The provider whose list prices they are, in US dollars. None for the user's own."""

    def of(self, usage: Usage, prompt_tokens: int) -> float:
        return next((each for each in self.rates[::-1] if prompt_tokens > each.above_tokens), self.rates[0]).of(usage)
