// One frame as short text, in which each control has a number that it keeps while the document lasts.
({ next, isMain, mostChars }) => {
  const key = Symbol.for("outline");
  if (!window[key] && isMain) next = 1;
  const state = (window[key] ??= { numbers: new WeakMap(), controls: new Map() });
  state.frames = [];

  const UNSEEN = new Set(["script", "style", "noscript", "template", "head", "datalist", "defs"]);
  const ROLES = /^(button|link|tab|menuitem\w*|option|checkbox|radio|switch|combobox|slider|treeitem)$/;
  const MARKS = { sup: ["<sup>", "</sup>"], sub: ["<sub>", "</sub>"], del: ["~~", "~~"], s: ["~~", "~~"] };
  const MOST_OPTIONS = 30;
  const plain = (text) => (text ?? "").replace(/[\s\uE000\uE001]+/g, " ");
  const line = (text) => plain(text).trim();
  let size = 0;

  function number(element) {
    if (!state.numbers.has(element)) {
      state.controls.set(next, new WeakRef(element));
      state.numbers.set(element, next++);
    }
    return state.numbers.get(element);
  }

  function label(element) {
    const names = ["aria-label", "placeholder", "title", "alt", "name", "id"];
    return line(names.map((name) => element.getAttribute(name)).find(Boolean)).slice(0, 80);
  }

  function control(element, kind, text) {
    const has = (name) => element.getAttribute(`aria-${name}`) === "true";
    const states = [
      (has("selected") || has("checked") || has("pressed")) && "selected",
      (element.getAttribute("aria-expanded") === "false" || element.matches("details:not([open]) > summary")) && "closed",
      (element.disabled === true || has("disabled")) && "disabled",
    ];
    return ` [${number(element)} ${[kind, ...states.filter(Boolean)].join(", ")}${text && ": " + text}] `;
  }

  function field(element) {
    const { type, value } = element;
    if (element.localName === "select") {
      const texts = (options) => [...options].map((option) => line(option.label));
      const all = texts(element.options);
      const more = all.length > MOST_OPTIONS ? `; and ${all.length - MOST_OPTIONS} more` : "";
      const listed = all.slice(0, MOST_OPTIONS).join("; ") + more;
      return control(element, "select", `${label(element)} = "${texts(element.selectedOptions).join("; ")}" of ${listed}`);
    }
    if (/^(submit|button|reset|image)$/.test(type)) return control(element, "button", line(value) || label(element) || type);
    if (/^(checkbox|radio)$/.test(type)) return control(element, type, `${label(element)} ${element.checked ? "☒" : "☐"}`.trim());
    const range = type === "range" ? ` from ${element.min || 0} to ${element.max || 100}` : "";
    return control(element, `${type} field`, `${label(element)} = "${line(value)}"${range}`);
  }

  function kindOf(element, style, parentStyle) {
    const role = element.getAttribute("role") ?? "";
    if (ROLES.test(role)) return role;
    if (element.localName === "a" && element.hasAttribute("href")) return "link";
    if (element.isContentEditable && !element.parentElement?.isContentEditable) return "text field";
    if (element.localName === "label" && element.control?.checkVisibility()) return "";
    const points = style.cursor === "pointer" && parentStyle?.cursor !== "pointer";
    const isButton = element.matches("button, summary, label[for]") || element.onclick || points;
    return isButton && !element.matches("body, html") ? "button" : "";
  }

  function children(element) {
    if (element.localName === "slot" && element.assignedNodes().length) return element.assignedNodes();
    if (element.localName === "details" && !element.open) return element.querySelectorAll(":scope > summary");
    return (element.shadowRoot ?? element).childNodes;
  }

  function inside(element, style) {
    const tag = element.localName;
    if (tag === "img") return line(element.alt) && ` [Picture: ${line(element.alt)}] `;
    if (tag === "canvas") return " [A drawing, which a screenshot shows] ";
    if (tag === "math" && element.getAttribute("alttext")) return ` $${line(element.getAttribute("alttext"))}$ `;
    if (tag === "iframe" || tag === "frame") return `\n\uE000${state.frames.push(element) - 1}\uE001\n`;
    const parts = [...children(element)].map((child) => [child, outline(child, style)]);
    if (style.display !== "table-row" || element.querySelector("table, iframe")) return parts.map(([, text]) => text).join("");
    const cells = parts.filter(([child, text]) => child.nodeType === Node.ELEMENT_NODE && text);
    return `| ${cells.map(([cell, text]) => line(text) + " |".repeat(cell.colSpan || 1)).join(" ")}`;
  }

  function outline(node, parentStyle) {
    if (size > mostChars) return "";
    if (node.nodeType === Node.TEXT_NODE) {
      size += node.data.length;
      if (parentStyle.visibility !== "visible") return "";
      return parentStyle.whiteSpace.startsWith("pre") ? node.data.split("\n").map(plain).join("\n") : plain(node.data);
    }
    if (node.nodeType !== Node.ELEMENT_NODE || UNSEEN.has(node.localName)) return "";
    const tag = node.localName, style = getComputedStyle(node);
    if (style.display === "none" || style.contentVisibility === "hidden") return "";
    if (tag === "br") return "\n";
    const isSeen = style.visibility === "visible";
    if (/^(input|select|textarea)$/.test(tag)) return isSeen ? field(node) : "";
    const kind = isSeen && kindOf(node, style, parentStyle);
    const mark = kind && control(node, kind, "\uE002");  // numbered before what is inside it
    let text = inside(node, style);
    if (MARKS[tag] && text.trim()) text = MARKS[tag].join(text);
    if (/^h[1-6]$/.test(tag) && text.trim()) text = `${"#".repeat(tag[1])} ${line(text)}`;
    if (mark && (text.length > 300 || /^\| |\uE000/.test(text))) text = mark.replace(": \uE002", "") + text;
    else if (mark) text = mark.replace("\uE002", () => line(text) || label(node) || "unnamed");
    if (node instanceof SVGElement || style.display.startsWith("inline-")) return ` ${text} `;
    return /^(inline|contents|math|ruby)/.test(style.display) ? text : `\n${text}\n`;
  }

  const text = document.documentElement ? outline(document.documentElement, null) : "";
  const lines = text.slice(0, mostChars).split("\n").map((each) => each.replace(/ +/g, " ").trim());
  return [lines.filter(Boolean).join("\n"), next];
}
