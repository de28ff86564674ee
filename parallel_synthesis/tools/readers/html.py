"""HTML as Markdown, with tables and absolute links."""

from pathlib import Path

from html_to_markdown import ConversionOptions, PreprocessingOptions, convert

from parallel_synthesis.tools.readers import text


def read(path: Path, base_url: str | None = None) -> str:
    # The library's clean-up would drop navigation and forms, where the next link often is.
    options = ConversionOptions(
        base_url=base_url, compact_tables=True, preprocessing=PreprocessingOptions(enabled=False)
    )
    return (convert(text.read(path), options).content or "").strip()
