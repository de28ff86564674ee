"""A page's formulas as LaTeX: the source that it gives, or else what its MathML comes to."""

from parallel_synthesis.documents.html_marks import Element, replace_by_text

_SHAPES = {
    "mfrac": r"\frac{{{0}}}{{{1}}}",
    "mroot": r"\sqrt[{1}]{{{0}}}",
    "msup": "{base}^{{{1}}}",
    "msub": "{base}_{{{1}}}",
    "msubsup": "{base}_{{{1}}}^{{{2}}}",
    "munderover": "{base}_{{{1}}}^{{{2}}}",
    "mover": r"\overset{{{1}}}{{{0}}}",
    "munder": r"\underset{{{1}}}{{{0}}}",
}
_UNSEEN = "annotation", "annotation-xml", "mphantom", "none"
_INVISIBLE_OPERATORS = dict.fromkeys(range(0x2061, 0x2065))
# KaTeX, MathJax and MediaWiki put a drawing of the formula beside its MathML.
_WRAPPERS = {"katex", "mwe-math-element", "MathJax", "MathJax_CHTML", "MathJax_SVG"}
_DEEPEST = 100


def write_formulas(page: Element) -> None:
    for script in page.xpath("//script[starts-with(@type, 'math/tex')]"):
        drawn = script.getprevious()
        if drawn is not None and "MathJax" in drawn.get("class", ""):
            replace_by_text(drawn, "")
        replace_by_text(script, f"${' '.join((script.text or '').split())}$")
    for formula in [each for each in page.iter("*") if each.tag == "math" or each.tag.endswith(":math")]:
        sources = (each.text for each in formula.iter("*") if "tex" in each.get("encoding", "").lower().split("-"))
        latex = " ".join((next(sources, None) or formula.get("alttext") or _latex(formula)).split())
        wrappers = [each for each in formula.iterancestors() if _WRAPPERS & set(each.get("class", "").split())]
        replace_by_text(wrappers[0] if wrappers else formula, f"${latex}$" if latex else "")


def _latex(element: Element, depth: int = 0) -> str:
    tag = element.tag.rpartition(":")[2]
    if tag in _UNSEEN:
        return ""
    if len(element) == 0 or depth > _DEEPEST:
        text = "".join(element.itertext()).translate(_INVISIBLE_OPERATORS).strip()
        return " " if tag == "mspace" else f" {text} " if len(text) > 1 and text[0].isalpha() else text
    parts = [_latex(child, depth + 1) for child in element]
    if tag == "mfrac" and element.get("linethickness", "1").rstrip("ptxem") == "0":
        return "{" + r" \atop ".join(parts) + "}"
    if tag in _SHAPES:
        base = parts[0].strip()
        is_one = len(element[0]) == 0 or base.endswith((")", "]"))
        return _SHAPES[tag].format(*(part.strip() for part in parts), "", "", base=base if is_one else f"{{{base}}}")
    match tag:
        case "msqrt":
            return rf"\sqrt{{{''.join(parts)}}}"
        case "menclose" if "strike" in element.get("notation", ""):
            return rf"\cancel{{{''.join(parts)}}}"
        case "mfenced":
            between = element.get("separators", ",").strip()[:1]
            return element.get("open", "(") + between.join(parts) + element.get("close", ")")
        case "mtable":
            return r"\begin{matrix} " + r" \\ ".join(parts) + r" \end{matrix}"
        case "mtr" | "mlabeledtr":
            return " & ".join(parts)
        case "mmultiscripts":
            tags = [child.tag.rpartition(":")[2] for child in element]
            split = tags.index("mprescripts") if "mprescripts" in tags else len(parts)
            before = _scripts(parts[split + 1 :])
            return "{}" * bool(before) + before + parts[0] + _scripts(parts[1:split])
    return "".join(parts)


def _scripts(parts: list[str]) -> str:
    return "".join(f"{'_^'[place % 2]}{{{part}}}" for place, part in enumerate(parts) if part)
