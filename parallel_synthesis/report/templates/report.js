"use strict";
// Text from models and pages enters the document through `make` alone, as text nodes.

const byId = (id) => document.getElementById(id);
const readData = (id) => (byId(id) ? JSON.parse(byId(id).textContent) : null);
const { tasks, outcomes, effects } = readData("index");
const hasSecondRun = tasks.some((task) => task.other_outcome);
const TONES = { right: "good", error: "bad", wrong: "bad", unscored: "plain" };

function make(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

const badge = (tone, text) => make("span", { class: `badge ${tone}` }, text);
const outcomeBadge = (outcome) => outcome && badge(TONES[outcome] ?? "warn", outcomes[outcome]);
const seconds = (value) => (value ? `${value.toFixed(value < 10 ? 2 : 0)} s` : "");
const linkTo = (task) => `#task=${encodeURIComponent(task.id)}`;

// The task list

const columns = [
  { title: "Task", key: (t) => t.id, cell: (t) => make("a", { href: linkTo(t) }, t.id) },
  tasks.some((t) => t.level) && { title: "Level", key: (t) => t.level },
  { title: "Question", key: (t) => t.question },
  { title: "Prediction", key: (t) => t.prediction },
  { title: "Gold", key: (t) => t.gold },
  { title: hasSecondRun ? "A" : "Outcome", key: (t) => t.outcome, cell: (t) => outcomeBadge(t.outcome) },
  hasSecondRun && { title: "B", key: (t) => t.other_outcome, cell: (t) => outcomeBadge(t.other_outcome) },
  {
    title: "Workers",
    key: (t) => t.workers.filter(Boolean).length,
    cell: (t) => t.workers.map((right) => (right ? "✓" : "✗")).join(" "),
  },
  { title: "Calls", key: (t) => t.calls },
  { title: "TTFT", key: (t) => t.ttft, cell: (t) => seconds(t.ttft) },
  { title: "Time", key: (t) => t.seconds, cell: (t) => seconds(t.seconds) },
].filter(Boolean);

const collator = new Intl.Collator(undefined, { numeric: true });
let order = { column: columns[0], sign: 1 };
let listed = [];
let opened = null;

function isListed(task) {
  const text = [task.id, task.question, task.prediction, task.gold].join("\n").toLowerCase();
  const flipped = task.other_outcome && (task.outcome === "right") !== (task.other_outcome === "right");
  return (
    byId("search").value.toLowerCase().split(/\s+/).every((word) => text.includes(word)) &&
    ["level", "outcome", "effect"].every((field) => ["", String(task[field])].includes(byId(field).value)) &&
    (flipped || !byId("flipped").checked)
  );
}

function inOrder(first, second) {
  const [x, y] = [first, second].map((task) => order.column.key(task) ?? "");
  return order.sign * (typeof x === "number" || typeof y === "number" ? x - y : collator.compare(x, y));
}

function showList() {
  listed = tasks.filter(isListed).sort(inOrder);
  for (const task of listed) {
    task.row ??= make("tr", {}, columns.map(({ title, key, cell = key }) => make("td", { class: title.toLowerCase() }, cell(task))));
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
  facts.push(call.recalled && "shown again", call.set_aside_from && `set aside from turn ${call.set_aside_from}`);
  const summary = [badge(call.ok ? "warn" : "bad", call.name), " ", make("span", { class: "note" }, facts.filter(Boolean).join(" · "))];
  const view = fold(summary, async () => `${JSON.stringify(call.arguments)}\n\n${await unpack(result)}`);
  view.append(...call.images.map((src) => make("img", { src, alt: "The picture that the model was shown" })));
  view.open = result.chars < 600;
  return view;
}

function agentView(agent, { results, is_code }) {
  const tone = agent.right === null ? "plain" : agent.right ? "good" : "bad";
  const facts = [
    agent.ending !== "answered" && agent.ending.replaceAll("_", " "),
    agent.memory_tokens && `read ${agent.memory_tokens.toLocaleString()} cached tokens`,
  ];
  return make("section", { class: "card agent" },
    make("h3", {}, agent.name, " ", agent.right !== null && badge(tone, agent.right ? "right" : "wrong")),
    is_code && agent.answer ? fold("Program", () => agent.answer) : make("p", {}, "Answer: ", make("strong", {}, agent.answer ?? "none")),
    agent.verdicts.map((verdict) => make("p", { class: "note" }, verdict)),
    make("p", { class: "note" }, facts.filter(Boolean).join(" · ")),
    agent.error && make("p", { class: "warning" }, agent.error),
    agent.prompt && fold("Prompt", () => agent.prompt),
    agent.turns.map((turn, number) =>
      make("div", { class: "turn" },
        make("p", { class: "note" }, [`Turn ${number + 1}`, turn.tokens && `${turn.tokens} tokens`, seconds(turn.seconds)].filter(Boolean).join(" · ")),
        make("pre", {}, turn.reply),
        turn.calls.map((call) => callView(call, results[call.result])),
        turn.told && fold("Told", () => turn.told))));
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
    hasSecondRun && make("h2", {}, badge(name, `Run ${name.toUpperCase()}`), " ", outcomeBadge(outcome)),
    details.error && make("p", { class: "warning" }, details.error),
    details.degraded.map((reason) => make("p", { class: "warning" }, `Degraded: ${reason}`)),
    timeline(details.agents), group(true), group(false));
}

function taskView(task) {
  const number = tasks.indexOf(task);
  const [own, other] = [readData(`a${number}`), readData(`b${number}`)];
  const step = (by, id, text) => {
    const neighbour = listed[listed.indexOf(task) + by];
    return neighbour && make("a", { id, href: linkTo(neighbour) }, text);
  };
  return [
    make("nav", {}, make("a", { href: "#" }, "← All tasks (Esc)"), make("span", {}, step(-1, "previous", "Previous (k)"), " \u2003", step(1, "next", "Next (j)"))),
    make("section", { class: "card" },
      make("h2", {}, task.id, task.level && ` · level ${task.level}`, " ", outcomeBadge(task.outcome), " ", task.effect && make("span", { class: "note" }, effects[task.effect])),
      make("p", { class: "asked" }, own.question),
      own.files.length > 0 && make("p", { class: "note" }, `Attached: ${own.files.join(", ")}`),
      !own.is_code && make("p", {}, "Prediction: ", make("strong", {}, task.prediction || "none"), " · Gold: ", make("strong", {}, [task.gold ?? "withheld", ...own.gold_aliases].join(" | ")))),
    runView(own, "a", task.outcome),
    other && runView(other, "b", task.other_outcome),
  ].filter(Boolean);
}

function route() {
  const id = new URLSearchParams(location.hash.slice(1)).get("task");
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
    order = { column, sign: column === order.column ? -order.sign : 1 };
    showList();
  });
  column.heading = byId("headings").appendChild(make("th", { scope: "col" }, button));
}
for (const button of document.querySelectorAll("[data-field]")) {
  button.addEventListener("click", () => {
    byId("filters").reset();
    byId(button.dataset.field).value = button.dataset.value;
    showList();
    byId(button.dataset.field).focus();
  });
}
byId("filters").addEventListener("input", showList);
byId("filters").addEventListener("submit", (event) => event.preventDefault());
byId("theme").addEventListener("click", () => {
  const root = document.documentElement.style;
  const isDark = root.colorScheme ? root.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.colorScheme = isDark ? "light" : "dark";
});
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
  const keys = opened
    ? { Escape: () => (location.hash = ""), j: () => byId("next")?.click(), k: () => byId("previous")?.click() }
    : { "/": () => byId("search").focus() };
  if (!Object.hasOwn(keys, event.key)) return;
  event.preventDefault();
  keys[event.key]();
});
addEventListener("hashchange", route);
showList();
route();
