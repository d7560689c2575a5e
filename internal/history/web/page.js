"use strict";
// Every value from the rollout's log reaches the page as a text node or an attribute, through make(), and never as markup.

const byID = id => document.getElementById(id);

function make(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "onclick") element.onclick = value;
    else element.setAttribute(name, value);
  }
  element.append(...children.flat(2).filter(child => child !== undefined && child !== ""));
  return element;
}

// fill replaces an element's content. If a button in it had the focus, the button now at that position gets it.
function fill(id, ...children) {
  const part = byID(id), buttons = () => [...part.querySelectorAll("button")];
  const focused = part.contains(document.activeElement) ? buttons().indexOf(document.activeElement) : -1;
  part.replaceChildren(make("div", {}, ...children));
  if (focused >= 0) (buttons()[focused] ?? buttons().at(-1))?.focus({preventScroll: true});
}

// The data: a timeline.Timeline, with its times in milliseconds.

let log;
const view = {at: Infinity, filter: "", node: "", shown: {}, cells: new Map(), layout: ""};

function parse(text) {
  const times = new Set(["at", "from", "to", "began", "now", "ended"]);
  return JSON.parse(text, (key, value) => times.has(key) && typeof value === "string" ? Date.parse(value) : value);
}

function merge(changes) {
  const old = log?.rollout === changes.rollout ? log : {nodes: new Map(), budgets: new Map(), versions: []};
  if (old !== log) Object.assign(view, {at: Infinity, node: "", shown: {}, layout: ""});
  for (const node of changes.nodes ?? []) old.nodes.set(node.name, {looks: [], spans: [], waits: [], lines: [], ...node});
  for (const budget of changes.budgets ?? []) old.budgets.set(budget.name, budget);
  const versions = old.versions.concat(changes.versions ?? []);
  log = {waits: [], actions: [], notes: [], ...changes, nodes: old.nodes, budgets: old.budgets, versions};
  log.allWaits = log.waits.concat([...log.nodes.values()].flatMap(node => node.waits)).sort((a, b) => a.from - b.from);
}

// latest returns the last of a list that had begun by some time.
function latest(list, time) {
  let low = 0, high = list.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (list[middle].at <= time) low = middle + 1; else high = middle;
  }
  return list[low - 1];
}

const now = () => Math.min(view.at, log.now);
const until = to => to ?? log.ended ?? log.now;
const openAt = (wait, time) => wait.from <= time && time < (wait.to ?? log.ended ?? Infinity);
const whole = () => Math.max(1, log.now - log.began);
const share = time => 100 * (time - log.began) / whole();

const activities = {
  admitted: "admission", cordoned: "drain", drained: "drain", working: "work", verifying: "verification",
  returning: "recovery", recovering: "recovery", leaving: "recovery", failed: "failed",
};
const legend = {
  idle: "not in progress", admission: "admission", drain: "drain", blocked: "blocked drain", work: "work", verification: "verification",
  recovery: "recovery", done: "returned", failed: "failed", down: "not Ready or cordoned",
};

function nodeStateAt(node, time) {
  const state = latest(node.looks, time), span = latest(node.spans, time);
  const blocked = node.waits.some(wait => wait.kind === "blocker" && openAt(wait, time));
  const down = state && (!state.ready || state.cordoned);
  const activity = blocked ? "blocked" : activities[span?.phase] ?? (down ? "down" : span?.phase === "returned" ? "done" : "idle");
  const words = [
    state?.kubelet, blocked ? "blocked" : span?.phase, state && !state.ready && "NotReady",
    activity === "down" && state.cordoned && "cordoned",
  ];
  const absent = state ? state.deleted : node.looks.length > 0 && node.looks[0].at > log.nodesSeen;
  return {activity, span, absent, words: words.filter(Boolean).join(" · ")};
}

function matches(node, words = "") {
  const text = `${node.name} ${node.zone ?? ""} ${node.pool ?? ""} ${words}`.toLowerCase();
  return view.filter.split(/\s+/).every(term => text.includes(term));
}

// Building blocks.

function clock(time, dated = whole() > 12 * 3600e3) {
  const text = new Date(time + log.offset * 1000).toISOString();
  return (dated ? text.slice(0, 10) + " " : "") + text.slice(11, 19);
}

function duration(ms) {
  const seconds = Math.round(ms / 1000);
  if (seconds < 60) return (ms / 1000).toFixed(1) + "s";
  return (seconds >= 3600 ? Math.floor(seconds / 3600) + "h" : "") + Math.floor(seconds / 60) % 60 + "m" + seconds % 60 + "s";
}

const note = text => make("p", {class: "dim"}, text);
const link = (text, onclick) => make("button", {class: "link", type: "button", onclick}, text);
const timeLink = (time, node) => link(clock(time), () => go(time, node));
const nodeLink = name => name ? link(name, () => go(view.at, name, true)) : "the rollout";
const lasting = wait => until(wait.to) > wait.from ? duration(until(wait.to) - wait.from) : "";

// paged draws the first of many items, and a button for more.
function paged(id, items, step, draw, redraw) {
  const count = view.shown[id] ?? step;
  const more = () => { view.shown[id] = count + 4 * step; redraw(); };
  const button = make("button", {class: "more", type: "button", onclick: more}, `Show more (${items.length - count} left)`);
  return [draw(items.slice(0, count)), items.length > count ? button : ""];
}

function table(head, rows) {
  if (rows.length === 0) return note("None.");
  return make("table", {}, make("tr", {}, head.map(text => make("th", {scope: "col"}, text))),
    rows.map(row => make("tr", {}, row.map(cell => make("td", {}, cell)))));
}

function cause(wait) {
  return make("article", {},
    make("p", {}, timeLink(wait.from, wait.node), " ", nodeLink(wait.node), " ",
      make("span", {class: "badge " + wait.kind}, wait.reason), " ",
      make("span", {class: "dim"}, wait.kind + (lasting(wait) && ", " + lasting(wait) + " in all"))),
    make("p", {}, wait.message),
    wait.chain && make("ul", {}, wait.chain.map(text => make("li", {}, text))),
    wait.fix && make("p", {}, make("b", {}, "Fix: "), wait.fix));
}

// The parts that cover the whole rollout.

function drawHeader() {
  const tone = {succeeded: "good", running: "good", requested: "", paused: "warn", partial: "warn"}[log.state] ?? "bad";
  byID("title").textContent = log.rollout ? log.title : "No rollout has run";
  Object.assign(byID("state"), {textContent: log.rollout && log.state, className: "badge " + tone});
  document.title = log.rollout ? `Refit: ${log.title}, ${log.state}` : "Refit";
  byID("headline").textContent = log.revision === 0 ? "This page shows the next one when it starts." :
    `Asked for by ${log.user ?? "someone"} at ${clock(log.began, true)} ${log.zone}, ` +
    `${duration(until() - log.began)} ${log.ended ? "in all" : "so far"}${log.reason ? ": " + log.reason : ""}. Rollout ${log.rollout}.`;
  fill("notes", log.notes.map(text => make("p", {}, text)));
  for (const part of document.querySelectorAll("nav, main")) part.style.display = log.revision === 0 ? "none" : "";
}

function bar(activity, from, to, title) {
  const element = make("i", {class: activity, title: `${clock(from)}, ${duration(to - from)}: ${title}`});
  element.style.left = share(from) + "%";
  element.style.width = share(to) - share(from) + "%";
  return element;
}

function timelineRow(node) {
  const phases = node.spans.map((span, at) =>
    activities[span.phase] && bar(activities[span.phase], span.at, until(node.spans[at + 1]?.at), `${span.phase}: ${span.reason}`));
  const blockers = node.waits.filter(wait => wait.kind === "blocker").map(wait => bar("blocked", wait.from, until(wait.to), wait.message));
  const track = {class: "track", role: "img", "aria-label": `The phases of ${node.name}, which its history lists`};
  return make("div", {class: "row"}, nodeLink(node.name), make("div", track, phases, blockers));
}

function drawTimeline() {
  const first = node => node.spans.find(span => activities[span.phase])?.at;
  const nodes = [...log.nodes.values()].filter(node => first(node) && !view.cells.get(node.name)?.hidden);
  if (nodes.length === 0) return fill("timeline", note("No node was started."));
  nodes.sort((a, b) => first(a) - first(b));
  const ticks = [0, 1, 2, 3, 4].map(n => make("span", {}, clock(log.began + n * whole() / 4)));
  const axis = make("div", {class: "row dim"}, make("span", {}), make("div", {class: "axis"}, ticks));
  fill("timeline", [axis, ...paged("timeline", nodes, 40, some => some.map(timelineRow), drawTimeline)]);
}

// fillTable fills an element with a paged table. row returns the cells of one item.
function fillTable(id, items, step, head, row, redraw) {
  fill(id, paged(id, items, step, some => table(head, some.map(row)), redraw));
}

function drawLists() {
  const waits = log.allWaits.filter(wait => !wait.node || !view.cells.get(wait.node)?.hidden);
  const problems = waits.filter(wait => wait.kind !== "wait").sort((a, b) => (a.kind === "surprise") - (b.kind === "surprise"));
  fill("problems", problems.length ? paged("problems", problems, 10, some => some.map(cause), drawLists) :
    note("Nothing: no failure, blocker, harm to a workload, refusal or surprise is on record."));
  fillTable("workloads", log.workloads ?? [], 25, ["Workload", "Pods removed", "Fewest Ready", "None Ready for", "At the end"], w => [
    `${w.kind} ${w.name}`, `${w.removed}`, `${w.fewestReady}`, w.downSeconds ? `${w.downSeconds.toFixed(1)}s` : "-",
    w.failure ? "failed" : `${w.ready} of ${w.wanted} Ready`,
  ], drawLists);
  fillTable("waits", waits, 25, ["From", "For", "Node", "Reason", "Root cause"], wait => [
    timeLink(wait.from, wait.node), lasting(wait), wait.node ? nodeLink(wait.node) : "", wait.reason,
    [wait.message, ...wait.chain ?? []].join(" → "),
  ], drawLists);
  fillTable("actions", log.actions, 25, ["At", "Who", "What", "Answer"], a => [timeLink(a.at), a.user, a.text, a.answer], drawLists);
  fill("spent", [["The rollout's time", log.spent.rollout], ["The nodes' time, summed", log.spent.nodes]].map(([title, shares]) => {
    const total = shares.reduce((sum, s) => sum + s.seconds, 0);
    const meter = s => make("meter", {value: s.seconds / total, "aria-label": s.what});
    return table([title, "Took", "Share"], shares.map(s => [s.what, duration(s.seconds * 1000), meter(s)]));
  }));
}

// The parts that show the slider's time.

function layOutNodes() {
  const nodes = [...log.nodes.values()], layout = nodes.map(node => `${node.zone}/${node.pool}/${node.name}`).join();
  if (layout === view.layout) return;
  const sorted = groups => [...groups].sort(([a], [b]) => a.localeCompare(b));
  const order = new Intl.Collator(undefined, {numeric: true}).compare;
  const cell = node => view.cells.set(node.name, make("button", {type: "button", tabindex: -1, "data-node": node.name})).get(node.name);
  Object.assign(view, {layout, cells: new Map()});
  byID("nodes").className = nodes.length > 60 ? "dense" : "";
  const drawPool = ([pool, members]) =>
    [note(`${pool} (${members.length})`), make("div", {class: "cells"}, members.sort((a, b) => order(a.name, b.name)).map(cell))];
  const drawZone = ([zone, members]) =>
    make("div", {}, make("h3", {}, zone), sorted(Map.groupBy(members, node => node.pool ?? "")).map(drawPool));
  byID("nodes").replaceChildren(...sorted(Map.groupBy(nodes, node => node.zone ?? "no zone")).map(drawZone));
  log.nodesSeen = undefined;
}

function drawNodes() {
  const dense = byID("nodes").className === "dense", counts = {};
  // The nodes are first listed a moment after the request, so the earliest time shown is that of the listing.
  log.nodesSeen ??= Math.min(log.now, ...[...log.nodes.values()].map(node => node.looks[0]?.at ?? Infinity)) + 1000 * dense;
  const time = Math.max(now(), log.nodesSeen);
  for (const [name, cell] of view.cells) {
    const node = log.nodes.get(name), is = nodeStateAt(node, time), hidden = Boolean(is.absent) || !matches(node, is.words);
    const drawn = `${is.activity} ${is.words} ${hidden} ${name === view.node}`;
    if (!hidden) counts[is.activity] = (counts[is.activity] ?? 0) + 1;
    if (cell.drawn === drawn) continue;
    const textContent = dense ? "" : `${name}\n${is.words}`;
    Object.assign(cell, {drawn, hidden, className: "cell " + is.activity, title: `${name}: ${is.words}`, textContent});
    cell.setAttribute("aria-label", cell.title);
    cell.setAttribute("aria-pressed", name === view.node);
  }
  if (!byID("nodes").querySelector("[tabindex='0']:not([hidden])")) setTabStop(visibleCells()[0]);
  byID("legend").replaceChildren(...Object.entries(legend).map(([activity, text]) =>
    make("span", {class: activity}, counts[activity] ? `${text} ${counts[activity]}` : text)));
}

function drawNode() {
  const node = log.nodes.get(view.node);
  if (!node) return byID("node").replaceChildren();
  const is = nodeStateAt(node, now());
  const detail = is.span ? [is.span.step, is.span.reason].filter(Boolean).join(": ") : "The rollout has not touched it yet.";
  const row = line => [timeLink(line.at, node.name), make("span", {class: line.at > now() ? "dim" : ""}, line.text)];
  fill("node", make("h3", {}, `${node.name}: ${is.words}`), note(detail),
    paged("node", node.lines, 60, some => table(["At", "What happened"], some.map(row)), drawNode));
}

function drawVersions() {
  const v = latest(log.versions, now());
  if (!v) return fill("versions", note("The log has no report of the versions at this time. Each node shows its kubelet's."));
  const tone = c => c.type === "Progressing" ? "dim" : (c.status === "True") === (c.type === "Degraded") ? "bad" : "good";
  const running = c => Object.entries(c.running).map(([version, n]) => `${version} ×${n}`).join(", ");
  const badge = c => [make("span", {class: "badge " + tone(c), title: c.message}, `${c.type}=${c.status}`), " "];
  const target = v.desired && v.desired !== v.current ? `, on its way to ${v.desired}.` : ".";
  fill("versions", make("p", {}, "The cluster is at ", make("b", {}, v.current), target),
    table(["Component", "Running"], (v.components ?? []).map(c => [c.name, running(c)])),
    make("p", {}, (v.conditions ?? []).map(badge)),
    (v.conditions ?? []).filter(c => tone(c) === "bad").map(c => note(`${c.reason}: ${c.message}`)));
}

function drawMoment() {
  const time = now(), open = log.allWaits.filter(wait => openAt(wait, time)).sort((a, b) => (a.kind === "wait") - (b.kind === "wait"));
  byID("clock").textContent = `${clock(time)} ${log.zone}, +${duration(time - log.began)}`;
  byID("slider").value = 10 * share(time);
  byID("slider").setAttribute("aria-valuetext", byID("clock").textContent);
  byID("latest").setAttribute("aria-pressed", view.at === Infinity);
  byID("timeline").style.setProperty("--cursor", share(time) + "%");
  for (const label of document.querySelectorAll(".when")) label.textContent = "at " + clock(time);
  fill("blockers", open.length ? paged("blockers", open, 10, some => some.map(cause), drawMoment) :
    note("Nothing is blocked or waited for."));
  const pdbs = [...log.budgets.values()].map(b => ({...b, ...latest(b.levels, time)})).filter(b => b.at && !b.deleted);
  fillTable("budgets", pdbs.sort((a, b) => a.allowed - b.allowed), 10, ["PDB", "Terms", "Healthy", "Needed", "Allows"], b => [
    b.name, b.terms, String(b.healthy), String(b.desired), make("span", {class: b.allowed ? "" : "warn"}, String(b.allowed)),
  ], drawMoment);
  drawVersions();
  drawNodes();
  drawNode();
}

function draw() {
  drawHeader();
  if (log.revision === 0) return;
  layOutNodes();
  drawMoment();
  drawTimeline();
  drawLists();
}

// Mouse and keyboard.

function go(time, node = view.node, reveal = false) {
  Object.assign(view, {at: time, node});
  drawMoment();
  if (reveal) byID("node").scrollIntoView({block: "nearest"});
}

const visibleCells = () => [...view.cells.values()].filter(cell => !cell.hidden);

// setTabStop keeps one stop for the Tab key among all the nodes.
function setTabStop(cell) {
  byID("nodes").querySelector("[tabindex='0']")?.setAttribute("tabindex", -1);
  cell?.setAttribute("tabindex", 0);
  return cell;
}

byID("nodes").onclick = ({target}) =>
  target.dataset.node && go(view.at, setTabStop(target).dataset.node === view.node ? "" : target.dataset.node);
byID("nodes").onkeydown = event => {
  const cells = visibleCells(), at = cells.indexOf(event.target);
  const row = Math.max(1, Math.floor(event.target.parentElement.clientWidth / (event.target.offsetWidth + 1)));
  const to = {ArrowRight: at + 1, ArrowLeft: at - 1, ArrowDown: at + row, ArrowUp: at - row, Home: 0, End: cells.length - 1}[event.key];
  if (to === undefined) return;
  event.preventDefault();
  setTabStop(cells[Math.max(0, Math.min(to, cells.length - 1))]).focus();
};
byID("slider").oninput = ({target}) => go(target.value === target.max ? Infinity : log.began + whole() * target.value / target.max);
byID("latest").onclick = () => go(Infinity);
byID("filter").oninput = ({target}) => { view.filter = target.value.trim().toLowerCase(); draw(); };
document.onkeydown = event => {
  if (event.key !== "/" || event.target === byID("filter")) return;
  event.preventDefault();
  byID("filter").focus();
};

async function follow() {
  try {
    const since = new URLSearchParams({rollout: log?.rollout ?? "", revision: log?.revision ?? 0, versions: log?.versions.length ?? 0});
    const changes = parse(await (await fetch("data?" + since)).text());
    const stale = !log || changes.rollout !== log.rollout || changes.revision !== log.revision;
    merge(changes);
    if (stale) draw(); else drawHeader();
  } catch (error) {
    fill("notes", make("p", {}, `refit console does not answer (${error.message}), so this is out of date. ` +
      "If it has ended, start it again and open its new address."));
  }
  setTimeout(follow, 1000);
}

const embedded = parse(byID("data").textContent);
if (embedded) {
  merge(embedded);
  draw();
} else {
  follow();
}
