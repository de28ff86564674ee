"""Long text, a page at a time."""

from parallel_synthesis.errors import ToolError


def page_bounds(text: str, max_chars: int) -> list[tuple[int, int]]:
    """Pages end at a line break, or else at a space, where one lies in their second half."""
    bounds, start = [], 0
    while len(text) - start > max_chars:
        window = start + max_chars // 2, start + max_chars
        end = text.rfind("\n", *window) + 1 or text.rfind(" ", *window) + 1 or start + max_chars
        bounds.append((start, end))
        start = end
    return [*bounds, (start, len(text))]


def show_page(text: str, page: int, max_chars: int, tool: str, advice: str = "") -> str:
    bounds = page_bounds(text, max_chars)
    if page > len(bounds):
        raise ToolError(f"There is no page {page}; the last is {len(bounds)}.")
    start, end = bounds[page - 1]
    if len(bounds) == 1:
        return text.rstrip()
    onward = f' For the next, call {tool} again with "page": {page + 1}.' if page < len(bounds) else ""
    note = f"[Page {page} of {len(bounds)}: characters {start + 1} to {end} of {len(text)}.{onward}{advice}]"
    # In front, so that it survives when the observation is cut to fit the context.
    return f"{note}\n{text[start:end].rstrip()}"
