// The trace browser. Whatever comes from the data is set as text, and no markup is ever parsed.
"use strict";

const data = JSON.parse(document.getElementById("trace-data").textContent);
const [armChoice, outcomeChoice, orderChoice, search, asSource, found, list, pane] =
  ["arm", "outcome", "order", "search", "source", "found", "rows", "trace"].map((id) => document.getElementById(id));
const ACTIONS = { prune_step: "pruned", mask_step: "masked", spare_step: "spared", drop_row: "drops the row" };
const STRIP_CELLS = 60;
let arm, selected;

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.filter((child) => child));
  return element;
}

function mathml([tag, ...rest]) {
  const element = document.createElementNS("http://www.w3.org/1998/Math/MathML", tag);
  for (const each of rest) {
    if (typeof each === "string") element.append(each);
    else if (Array.isArray(each)) element.append(mathml(each));
    else for (const [name, value] of Object.entries(each)) element.setAttribute(name, value);
  }
  return element;
}

function plain(text) {
  return text == null ? "" : data.texts[text].map((part) => (typeof part === "string" ? part : data.latex[part])).join("");
}

function pattern() {
  const words = search.value.trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replace(/\s+/g, "\\s+");
  return words ? new RegExp(`(${words})`, "i") : null;
}

function rich(text) {
  const sought = pattern();
  const element = make("div", "text");
  const parts = asSource.checked ? [plain(text)] : data.texts[text];
  const isBlock = (part) => typeof part === "number" && data.mathml[part][1]?.display === "block";
  parts.forEach((part, place) => {
    if (typeof part === "number") {
      const formula = make("span", isBlock(part) ? "formula block" : "formula", mathml(data.mathml[part]));
      formula.title = data.latex[part];
      formula.classList.toggle("hit", Boolean(sought?.test(data.latex[part])));
      element.append(formula);
      return;
    }
    if (place === parts.length - 1 || isBlock(parts[place + 1])) part = part.trimEnd();
    if (isBlock(parts[place - 1])) part = part.trimStart();
    // Punctuation stays on the line of its formula.
    else if (place && /^[.,;:)]/.test(part)) {
      element.lastChild.append(part[0]);
      part = part.slice(1);
    }
    (sought ? part.split(sought) : [part]).forEach((piece, n) => element.append(n % 2 ? make("mark", "", piece) : piece));
  });
  return element;
}

// From -1 at a score of 0, through 0 at the threshold, to 1. Null for an aspect that does not count.
function margin(score, aspect) {
  const least = Object.keys(arm.thresholds).length ? arm.thresholds[aspect] : 0.5;
  if (score === null || least === undefined) return null;
  const shown = Math.floor(1000 * least + 1e-9) / 1000;
  return (score - shown) / ((score < shown ? shown : 1 - shown) || 1);
}

function weakest(step) {
  const margins = (step.scores ?? []).map((score, place) => margin(score, arm.aspects[place])).filter((m) => m !== null);
  return margins.length ? Math.min(...margins) : null;
}

function tinted(element, by) {
  if (by === null) return element;
  element.classList.add(by < 0 ? "under" : "over");
  element.style.setProperty("--depth", Math.abs(by).toFixed(2));
  return element;
}

const counted = (row) => row.steps.filter((step) => !step.uncounted);
const removed = (row) => row.steps.filter((step) => step.action === "prune_step" || step.action === "mask_step").length;
const lowest = (steps) => steps.map(weakest).reduce((a, b) => (a === null || (b !== null && b < a) ? b : a), null);
const kind = (row) => (row.outcome === "dropped" ? `dropped: ${row.reason}` : row.outcome);
const ORDERS = {
  id: (a, b) => a.id.localeCompare(b.id, "en", { numeric: true }),
  weakest: (a, b) => (a.weakest ?? 2) - (b.weakest ?? 2),
  removed: (a, b) => removed(b) - removed(a),
  longest: (a, b) => counted(b).length - counted(a).length,
};

function badge(row) {
  const label = removed(row) ? `${removed(row)} of ${counted(row).length} steps removed` : row.outcome;
  return make("span", ["kept whole", "scored"].includes(row.outcome) ? "badge" : "badge changed", label);
}

// A cell for each step, or on a long trace for the weakest of each stretch.
function strip(row) {
  const steps = counted(row);
  const size = Math.ceil(steps.length / STRIP_CELLS);
  const element = make("span", "strip");
  for (let first = 0; first < steps.length; first += size) {
    element.append(tinted(make("i"), lowest(steps.slice(first, first + size))));
  }
  return element;
}

function stepView(step, number) {
  const scores = (step.scores ?? []).map((score, place) => {
    const chip = make("span", "score", `${arm.aspects[place]} `, make("b", "", score === null ? "–" : score.toFixed(3)));
    return tinted(chip, margin(score, arm.aspects[place]));
  });
  const unjudged = step.uncounted || (step.scores?.every((score) => score === null) && !step.notes);
  const notes = unjudged ? "not judged" : step.notes?.join("; ");
  const why = notes && make("p", "why", step.action && make("b", "", `${ACTIONS[step.action] ?? step.action}: `), notes);
  const view = make("div", "step", make("span", "number", number), make("div", "body", rich(step.text), why));
  view.append(make("div", "scores", ...(unjudged ? [] : scores)));
  if (step.action) view.dataset.action = step.action;
  if (step.uncounted) view.classList.add("uncounted");
  return tinted(view, weakest(step));
}

function showTrace(row) {
  selected = row;
  for (const each of arm.rows) each.button?.setAttribute("aria-current", each === row);
  pane.replaceChildren();
  pane.scrollTop = 0;
  if (!row) return pane.append(make("p", "note", "No embedded row matches."));
  pane.append(make("h3", "", make("code", "", row.id), badge(row)));
  if (row.reason) pane.append(make("p", "why", make("b", "", "Reason: "), row.reason));
  if (row.withheld) return pane.append(make("p", "note", "Its text is withheld, as it is from a gated benchmark."));
  if (row.evidence !== null) pane.append(rich(row.evidence));
  if (row.question === null) return pane.append(make("p", "note", "The run folder does not hold this row's text."));
  pane.append(make("h4", "", "Question"), rich(row.question));
  if (row.gold !== null) pane.append(make("details", "", make("summary", "", "Gold answer"), rich(row.gold)));
  let number = 0;
  row.steps.forEach((step, place) => {
    if (step.heading || !place) pane.append(make("h4", "", step.heading ?? "Steps"));
    pane.append(stepView(step, step.uncounted ? "" : String(++number)));
  });
  const hit = pane.querySelector("mark, .hit");
  if (hit) pane.scrollTop = hit.getBoundingClientRect().top - pane.getBoundingClientRect().top - pane.clientHeight / 2;
}

function buttonOf(row) {
  const title = row.withheld ? "(withheld)" : plain(row.question).slice(0, 200) || row.reason;
  const head = make("span", "head", make("code", "", row.id), badge(row));
  const button = make("button", "row", head, make("span", "title", title), row.weakest !== null && strip(row));
  button.addEventListener("click", () => showTrace(row));
  return button;
}

function showList() {
  const sought = pattern();
  const matches = (row) => {
    const texts = [row.question, row.evidence, ...row.steps.map((step) => step.text)];
    row.words ??= [row.id, row.reason, ...row.steps.flatMap((step) => step.notes ?? []), ...texts.map(plain)].join("\n");
    return sought.test(row.words);
  };
  const rows = arm.rows
    .filter((row) => (!outcomeChoice.value || kind(row) === outcomeChoice.value) && (!sought || matches(row)))
    .sort((a, b) => ORDERS[orderChoice.value](a, b) || ORDERS.id(a, b));
  found.textContent = `${rows.length} of ${arm.rows.length} rows`;
  list.replaceChildren(...rows.map((row) => (row.button ??= buttonOf(row))));
  list.scrollTop = 0;
  showTrace(rows.find((row) => row.id === selected?.id) ?? rows.find(removed) ?? rows[0]);
}

function showArm() {
  arm = data.arms[armChoice.selectedIndex];
  for (const row of arm.rows) row.weakest = lowest(row.steps);
  document.querySelectorAll(".sample").forEach((note, place) => (note.hidden = place !== armChoice.selectedIndex));
  const kinds = [...new Set(arm.rows.map(kind))].sort();
  outcomeChoice.replaceChildren(new Option("all rows", ""), ...kinds.map((each) => new Option(each, each)));
  showList();
}

list.addEventListener("keydown", (event) => {
  const next = { ArrowDown: event.target.nextElementSibling, ArrowUp: event.target.previousElementSibling }[event.key];
  if (!next) return;
  event.preventDefault();
  next.focus();
  next.click();
});
armChoice.addEventListener("change", showArm);
outcomeChoice.addEventListener("change", showList);
search.addEventListener("input", showList);
asSource.addEventListener("change", () => showTrace(selected));
orderChoice.addEventListener("change", () => {
  showList();
  list.firstElementChild?.click();
});
armChoice.append(...data.arms.map((each) => new Option(each.name)));
armChoice.selectedIndex = data.first;
showArm();
