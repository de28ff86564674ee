"use strict";
// Text from models and pages enters the document through `make` alone, as text nodes.

const byId = (id) => document.getElementById(id);
const readData = (id) => (byId(id) ? JSON.parse(byId(id).textContent) : null);
const { tasks, outcomes, effects, groups, names } = readData("index");
const hasSecondRun = tasks.some((task) => task.other_outcome);
const TONES = { right: "good", error: "bad", wrong: "bad", unscored: "plain", unfinished: "plain" };
const FIELDS = ["search", "level", "outcome", "effect", "group"];
const MOST_OPEN_TURNS = 5;

function make(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

const badge = (tone, text) => make("span", { class: `badge ${tone}` }, text);
const outcomeBadge = (outcome) => outcome && badge(TONES[outcome] ?? "warn", outcomes[outcome]);
const seconds = (value) => (value ? `${value.toFixed(value < 10 ? 2 : 0)} s` : "");
const verdictBadge = (right) => right !== null && badge(right ? "good" : "bad", right ? "right" : "wrong");

// The link holds the filters, the order and the open task, so that it can be reloaded and shared.

const state = () => new URLSearchParams(location.hash.slice(1));

function linkWith(changes, base = state()) {
  for (const [name, value] of Object.entries(changes)) value ? base.set(name, value) : base.delete(name);
  return `#${base}`;
}

const linkTo = (task) => linkWith({ task: task.id });

function update(link) {
  history.replaceState(null, "", link);
  route();
}

// The task list

const columns = [
  { title: "Task", key: (t) => t.id, cell: (t) => make("a", { href: linkTo(t) }, t.id) },
  tasks.some((t) => t.level) && { title: "Level", key: (t) => t.level },
  { title: "Question", key: (t) => t.question },
  { title: "Prediction", key: (t) => t.prediction },
  { title: "Gold", key: (t) => t.gold },
  { title: hasSecondRun ? `A: ${names[0]}` : "Outcome", name: "outcome", key: (t) => t.outcome, cell: (t) => outcomeBadge(t.outcome) },
  hasSecondRun && { title: `B: ${names[1]}`, name: "other", key: (t) => t.other_outcome, cell: (t) => outcomeBadge(t.other_outcome) },
  {
    title: "Workers",
    key: (t) => t.workers.filter(Boolean).length,
    cell: (t) => t.workers.map((right) => (right ? "✓" : "✗")).join(" "),
  },
  { title: "Calls", key: (t) => t.calls },
  { title: "TTFT", key: (t) => t.ttft, cell: (t) => seconds(t.ttft) },
  { title: "Time", key: (t) => t.seconds, cell: (t) => seconds(t.seconds) },
  tasks.some((t) => t.cost) && { title: "Cost", key: (t) => Number(t.cost?.replaceAll(",", "")) || 0, cell: (t) => t.cost },
].filter(Boolean).map((column) => ({ name: column.title.toLowerCase(), ...column }));

const collator = new Intl.Collator(undefined, { numeric: true });
let order = { column: columns[0], sign: 1 };
let listed = [];
let opened = null;

function isListed(task) {
  const text = [task.id, task.question, task.prediction, task.gold].join("\n").toLowerCase();
  return (
    byId("search").value.toLowerCase().split(/\s+/).every((word) => text.includes(word)) &&
    ["level", "outcome", "effect"].every((field) => ["", String(task[field])].includes(byId(field).value)) &&
    ["", ...task.groups].includes(byId("group").value) &&
    (task.flipped || !byId("flipped").checked)
  );
}

function inOrder(first, second) {
  const [x, y] = [first, second].map((task) => order.column.key(task) ?? "");
  return order.sign * (typeof x === "number" || typeof y === "number" ? x - y : collator.compare(x, y));
}

function showList() {
  const wanted = state();
  for (const field of FIELDS) {
    if (byId(field).value !== (wanted.get(field) ?? "")) byId(field).value = wanted.get(field) ?? "";
  }
  byId("flipped").checked = wanted.has("flipped");
  byId("group").hidden = !wanted.get("group");
  byId("group").textContent = `✕ ${groups[wanted.get("group")] ?? wanted.get("group")}`;
  const sort = wanted.get("sort") ?? "";
  order = { column: columns.find(({ name }) => name === sort.replace("-", "")) ?? columns[0], sign: sort[0] === "-" ? -1 : 1 };
  listed = tasks.filter(isListed).sort(inOrder);
  for (const task of listed) {
    task.row ??= make("tr", {}, columns.map(({ name, key, cell = key }) => make("td", { class: name }, cell(task))));
    task.row.querySelector("a").setAttribute("href", linkTo(task));
  }
  byId("tasks").replaceChildren(...listed.map((task) => task.row));
  byId("count").value = `${listed.length} of ${tasks.length} tasks`;
  for (const column of columns) {
    column.heading.ariaSort = column !== order.column ? "none" : order.sign > 0 ? "ascending" : "descending";
  }
}

// One task

function fold(summary, load) {
  const body = make("pre", { tabindex: 0 });
  const details = make("details", {}, make("summary", {}, summary), body);
  details.addEventListener("toggle", async () => body.append(await load()), { once: true });
  return details;
}

function unpack(result) {
  if (!result.packed) return result.text;
  const bytes = Uint8Array.from(atob(result.packed), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).text();
}

function callView(call, result) {
  const facts = [`${result.chars.toLocaleString()} characters`, seconds(call.seconds), !call.ok && "failed"];
  facts.push(call.recalled && "shown again", call.set_aside_from && `evicted from turn ${call.set_aside_from}`);
  const summary = [badge(call.ok ? "warn" : "bad", call.name), " ", make("span", { class: "note" }, facts.filter(Boolean).join(" · "))];
  const view = fold(summary, async () => `${JSON.stringify(call.arguments)}\n\n${await unpack(result)}`);
  view.append(...call.images.map((src) => make("img", { src, alt: "The picture that the model was shown" })));
  view.open = result.chars < 600;
  return view;
}

// One line a turn, which says what was called and what failed.
function turnView(turn, number, results, isOpen) {
  const calls = turn.calls.flatMap((call) => [
    " ", badge(call.ok ? "warn" : "bad", call.name), " ",
    call.failure ? make("span", { class: "failure" }, call.failure) : Object.values(call.arguments).map((value) => JSON.stringify(value)).join(" ").slice(0, 200),
    call.images.length > 0 && " · picture",
  ]);
  const view = make("details", { class: "turn" },
    make("summary", {}, make("span", { class: "note" }, `Turn ${number + 1}`), calls.length ? calls : ` ${turn.reply.slice(0, 200)}`),
    make("p", { class: "note" }, [turn.tokens && `${turn.tokens} tokens`, seconds(turn.seconds)].filter(Boolean).join(" · ")),
    make("pre", {}, turn.reply),
    turn.calls.map((call) => callView(call, results[call.result])),
    turn.told && fold("Told", () => turn.told));
  view.open = isOpen;
  return view;
}

function toggleAll(turns) {
  const button = make("button", { class: "link" }, "Open or close all turns");
  button.addEventListener("click", () => {
    const open = turns.some((turn) => !turn.open);
    for (const turn of turns) turn.open = open;
  });
  return button;
}

function agentView(agent, { results, is_code }) {
  const isLong = agent.turns.length > MOST_OPEN_TURNS;
  const turns = agent.turns.map((turn, number) => turnView(turn, number, results, !isLong || number === agent.turns.length - 1));
  const calls = agent.turns.flatMap((turn) => turn.calls);
  const facts = [
    isLong && `${turns.length} turns, ${calls.length} calls, ${calls.filter((call) => !call.ok).length} failed`,
    agent.ending !== "answered" && agent.ending.replaceAll("_", " "),
    agent.memory_tokens && `read ${agent.memory_tokens.toLocaleString()} cached tokens`,
  ];
  return make("section", { class: "card agent" },
    make("h3", {}, agent.name, " ", verdictBadge(agent.right)),
    is_code && agent.answer ? fold("Program", () => agent.answer) : make("p", {}, "Answer: ", make("strong", {}, agent.answer ?? "none")),
    agent.verdicts.map((verdict) => make("p", { class: "note" }, verdict)),
    make("p", { class: "note" }, facts.filter(Boolean).join(" · ")),
    agent.error && make("p", { class: "warning" }, agent.error),
    agent.prompt && fold("Prompt", () => agent.prompt),
    isLong && toggleAll(turns),
    turns);
}

function givenView({ agents, is_code, is_tie }) {
  const hasSynthesizer = agents.some((agent) => agent.handed_on);
  const line = (agent) => make("tr", {}, [
    agent.name,
    agent.answer ? (is_code ? "a program" : agent.answer.slice(0, 300)) : agent.error ? "none: it failed" : "none",
    [verdictBadge(agent.right), ...agent.verdicts.slice(-1).map((verdict) => make("p", { class: "note" }, verdict))],
    agent.handed_on ?? (agent.gave_the_answer || !agent.is_worker ? "gave the answer" : ""),
  ].map((cell) => make("td", {}, cell)));
  return agents.some((agent) => agent.is_worker) && make("section", { class: "card given" },
    make("h3", {}, hasSynthesizer ? "What the synthesizer was given " : "The workers' answers ", is_tie && badge("warn", "a tie")),
    make("table", {},
      make("tr", {}, ["Agent", "Answer", "Verdict", hasSynthesizer ? "Went in" : ""].map((title) => make("th", {}, title))),
      agents.map(line)));
}

function timeline(agents) {
  const stretches = agents.map((agent) =>
    agent.turns.flatMap((turn) => [{ ...turn, tone: "a", name: "generation" }, ...turn.calls.map((call) => ({ ...call, tone: "warn" }))]));
  const end = Math.max(0, ...stretches.flat().map((part) => part.start + part.seconds));
  const piece = (part) => make("i", {
    class: `fill ${part.tone}`,
    title: `${part.name}, ${seconds(part.seconds)}`,
    style: `left:${(100 * part.start) / end}%;width:max(3px, ${(100 * part.seconds) / end}% - 1px)`,
  });
  return end > 0 && make("section", { class: "card timeline" },
    make("h3", {}, "Timeline ", badge("a", "generation"), " ", badge("warn", "tools")),
    make("div", { class: "bars" }, agents.flatMap((agent, number) => [
      make("span", {}, agent.name),
      make("span", { class: "track" }, stretches[number].map(piece)),
      make("span", { class: "figure" }, seconds(Math.max(0, ...stretches[number].map((part) => part.start + part.seconds)))),
    ])));
}

function runView(details, name, outcome) {
  const group = (isWorker) => make("div", { class: "agents" },
    details.agents.filter((agent) => agent.is_worker === isWorker).map((agent) => agentView(agent, details)));
  return make("div", {},
    hasSecondRun && make("h2", {}, badge(name, `${name.toUpperCase()}: ${names[name === "a" ? 0 : 1]}`), " ", outcomeBadge(outcome)),
    details.error && make("p", { class: "warning" }, details.error),
    details.degraded.map((reason) => make("p", { class: "warning" }, `Degraded: ${reason}`)),
    givenView(details), timeline(details.agents), group(true), group(false));
}

function taskView(task) {
  const number = tasks.indexOf(task);
  const [own, other] = [readData(`a${number}`), readData(`b${number}`)];
  const step = (by, id, text) => {
    const neighbour = listed[listed.indexOf(task) + by];
    return neighbour && make("a", { id, href: linkTo(neighbour) }, text);
  };
  return [
    make("nav", {}, make("a", { href: linkWith({ task: "" }) }, "← All tasks (Esc)"), make("span", {}, step(-1, "previous", "Previous (k)"), " \u2003", step(1, "next", "Next (j)"))),
    make("section", { class: "card" },
      make("h2", {}, task.id, task.level && ` · level ${task.level}`, hasSecondRun && ` · in ${names[0]}:`, " ", outcomeBadge(task.outcome), " ", task.effect && make("span", { class: "note" }, effects[task.effect])),
      make("p", { class: "asked" }, own.question),
      own.files.length > 0 && make("p", { class: "note" }, `Attached: ${own.files.join(", ")}`),
      !own.is_code && task.outcome !== "unfinished" && make("p", {}, hasSecondRun ? `Prediction of ${names[0]}: ` : "Prediction: ", make("strong", {}, task.prediction || "none"), " · Gold: ", make("strong", {}, [task.gold ?? "withheld", ...own.gold_aliases].join(" | ")))),
    runView(own, "a", task.outcome),
    other && runView(other, "b", task.other_outcome),
  ].filter(Boolean);
}

function route() {
  showList();
  const id = state().get("task");
  const [left, task] = [opened, tasks.find((candidate) => candidate.id === id)];
  opened = task;
  byId("overview").hidden = Boolean(task);
  byId("task").hidden = !task;
  byId("task").replaceChildren(...(task ? taskView(task) : []));
  if (task) {
    byId("task").focus();
    scrollTo(0, 0);
  } else left?.row?.querySelector("a").focus();
}

// Controls

for (const column of columns) {
  const button = make("button", {}, column.title);
  button.addEventListener("click", () => {
    update(linkWith({ sort: (column === order.column && order.sign > 0 ? "-" : "") + column.name }));
  });
  column.heading = byId("headings").appendChild(make("th", { scope: "col" }, button));
}
for (const button of document.querySelectorAll("[data-field]")) {
  button.addEventListener("click", () => {
    const { field, value } = button.dataset;
    update(linkWith({ [field]: value, sort: state().get("sort") }, new URLSearchParams()));
    if (!opened) byId("filters").scrollIntoView();
  });
}
byId("filters").addEventListener("input", ({ target }) =>
  update(linkWith({ [target.id]: target.type === "checkbox" ? target.checked && "1" : target.value })));
byId("group").addEventListener("click", () => update(linkWith({ group: "" })));
byId("filters").addEventListener("submit", (event) => event.preventDefault());
byId("theme").addEventListener("click", () => {
  const root = document.documentElement.style;
  const isDark = root.colorScheme ? root.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.colorScheme = isDark ? "light" : "dark";
});
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
  const keys = opened
    ? { Escape: () => (location.hash = linkWith({ task: "" })), j: () => byId("next")?.click(), k: () => byId("previous")?.click() }
    : { "/": () => byId("search").focus() };
  if (!Object.hasOwn(keys, event.key)) return;
  event.preventDefault();
  keys[event.key]();
});
addEventListener("hashchange", route);
route();
