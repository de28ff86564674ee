"""DrawingML: the text of shapes, charts and SmartArt, which Word, PowerPoint and Excel all use."""

from parallel_synthesis.documents.marks import Mark, aside, marked
from parallel_synthesis.documents.office.charts import CellLookup, describe_chart
from parallel_synthesis.documents.office.package import Element, Package, attribute
from parallel_synthesis.documents.symbols import as_drawn


def mark_runs(root: Element) -> None:
    """Writes each run's marks into its text."""
    for run in root.iter("{*}r"):
        style, text = run.find("{*}rPr"), run.find("{*}t")
        if style is None or text is None or "drawingml" not in run.tag:
            continue
        baseline = float(style.get("baseline", "0").rstrip("%") or 0)
        marks: list[Mark] = ["sup" if baseline > 0 else "sub"] if baseline else []
        if style.attrib.pop("strike", "noStrike") != "noStrike":
            marks.append("struck")
        shown = as_drawn(text.text or "", attribute(style.find("{*}sym"), "typeface"), private_only=True)
        text.text = marked(as_drawn(shown, attribute(style.find("{*}latin"), "typeface")), *marks)


def shape_text(shape: Element) -> str:
    mark_runs(shape)
    lines = (
        "".join("\n" if part.tag.endswith("}br") else part.text or "" for part in paragraph.iter("{*}t", "{*}br"))
        for paragraph in shape.iter("{*}p")
    )
    return "\n".join(filter(str.strip, lines))


def describe_graphic(package: Package, part: str, frame: Element, cells: CellLookup = lambda _: {}) -> str | None:
    """The chart or SmartArt in a frame of that part; None if it holds something else."""
    if (chart := frame.find(".//{*}graphicData/{*}chart")) is not None:
        return describe_chart(package, package.target(part, chart), cells)
    if (diagram := frame.find(".//{*}graphicData/{*}relIds")) is not None:
        return _smartart(package.xml(package.target(part, diagram, "dm"), recover=True))
    return None


def _smartart(model: Element) -> str:
    """As an outline, which keeps who stands under whom."""
    texts = {point.get("modelId"): " ".join(shape_text(point).split()) for point in model.iter("{*}pt")}
    links = [link for link in model.iter("{*}cxn") if link.get("type", "parOf") == "parOf"]
    children: dict[str, list[str]] = {}
    for link in sorted(links, key=lambda link: int(link.get("srcOrd") or 0)):
        children.setdefault(link.get("srcId"), []).append(link.get("destId"))
    below_another = {link.get("destId") for link in links}
    waiting = [(point, 0) for point in reversed(texts) if point not in below_another]
    lines = [aside("SmartArt")]
    while waiting:
        point, depth = waiting.pop()
        if text := texts.pop(point, ""):
            lines.append(f"{'  ' * depth}- {text}")
        waiting += [(child, depth + bool(text)) for child in reversed(children.pop(point, []))]
    return "\n".join(lines + [f"- {text}" for text in texts.values() if text])
