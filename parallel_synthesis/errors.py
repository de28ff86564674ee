"""Errors, sorted by who can act on them."""


class ToolError(Exception):
    """The model can act: the message goes back to it as an observation."""


class PassingError(ToolError):
    """It may be over by the next run, so no result that it touched is kept."""


class ServiceError(PassingError):
    """A tool's service was down or refused to work. The model is told, and its task has no fair verdict."""


class Unavailable(ServiceError):
    """It may work on another try."""

    def __init__(self, message: str, retry_after_sec: float | None = None) -> None:
        super().__init__(message)
        self.retry_after_sec = retry_after_sec


class UserError(Exception):
    """The user can act: the command prints the message as one line and exits."""


class GenerationError(Exception):
    """Nobody can act: one request failed, and the engine still serves others."""


class ContextOverflow(GenerationError):
    """The prompt leaves no room for a reply."""


class CacheLost(GenerationError):
    """There was no memory to keep a worker's cache or to join it. Its text can still be read."""


class ScoringError(Exception):
    """A scorer could not tell whether an answer is right. The answer has no verdict until it is tried again."""


class ToolsRefused(UserError):
    """A server takes no `tools`. Unless the user asked for them, the question starts again in the `tags` format."""


class TooLong(UserError):
    """What a caller gave does not fit the context."""


class EngineDead(UserError):
    """No further request can succeed, so the run stops."""


class WriteFailed(UserError):
    """Results cannot be saved, so the run stops."""


class Stopped(Exception):
    """A run ended early, by an interrupt or for a cause, and can be resumed."""

    def __init__(self, cause: UserError | None, rows_kept: int, *, has_begun: bool) -> None:
        """`has_begun` says that the folder now holds this run, and no earlier one that it was to overwrite."""
        super().__init__(cause or "Interrupted.")
        self.cause = cause
        self.rows_kept = rows_kept
        self.has_begun = has_begun


def describe(error: BaseException) -> str:
    """One line for a row, an observation or the terminal."""
    text = " ".join(str(error).split())
    if isinstance(error, ToolError | UserError | GenerationError):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
