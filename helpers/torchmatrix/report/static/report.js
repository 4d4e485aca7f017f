// The address holds the whole state, as in #cell=NAME&feature=ddp&hardware=cpu, so every view has a link.
"use strict";

const filters = document.getElementById("filters").elements;
const choice = document.getElementById("choice")?.elements ?? [];
const grids = document.getElementById("grids");
const dialog = document.getElementById("square");
const detail = document.getElementById("detail");
const statusLine = document.getElementById("status");

const unfiltered = [...grids.children];
const cellOf = (link) => new URLSearchParams(link.hash.slice(1)).get("cell");
const squares = new Set([...grids.querySelectorAll("a.square")].map(cellOf));
const chosen = () => `${choice.library?.value} ${choice.torch?.value}`;
let shownAnswer = chosen();
let shownFile = "";
let shownCell = "";
let linkedState = "";

function change(name, value) {
  remember(name, value);
  show();
}

async function show() {
  const address = location.hash;
  for (const select of [...filters, ...choice]) choose(select, state().get(select.name) ?? "");
  const feature = filters.feature.selectedOptions[0].dataset.number ?? "";
  const file = feature && `features/${feature}.js`;
  const cell = state().get("cell") ?? "";
  const [view, square, answers] = await Promise.all([
    file && load(file),
    squares.has(cell) && load(`cells/${cell}.js`),
    chosen() !== shownAnswer && load("answers.js"),
  ]);
  if (address !== location.hash) return;

  statusLine.textContent = [
    view === undefined && cannotLoad("This feature's grids", file),
    cell && !squares.has(cell) && "This report has no such square.",
    square === undefined && cannotLoad("This square's details", `cells/${cell}.js`),
  ].filter(Boolean).join(" ");
  if (square === undefined) statusLine.scrollIntoView({ block: "nearest" });
  if (answers !== false) showAnswer(answers);
  if (file !== shownFile) {
    if (file) grids.innerHTML = view ?? "";
    else grids.replaceChildren(...unfiltered);
    oneTabStopEach();
  }
  keepStateInLinks(file !== shownFile || answers !== false);
  shownFile = file;
  grids.dataset.hardware = filters.hardware.value;
  if (square) {
    detail.innerHTML = square;
    filterDetails(feature, filters.hardware.value);
    shownCell = cell;
    if (!dialog.open) dialog.showModal();
    dialog.scrollTop = 0;
  } else if (dialog.open) {
    dialog.close();
  }
}

function showAnswer(answers) {
  const box = document.getElementById("answer");
  if (answers?.[chosen()]) box.innerHTML = answers[chosen()];
  else box.textContent = answers ? "This library was not measured with this torch." : cannotLoad("The answer", "answers.js");
  shownAnswer = answers ? chosen() : "";
}

// So that a link which is copied, or opened in another tab, shows the same view.
function keepStateInLinks(areNew) {
  const rest = state();
  rest.delete("cell");
  if (!areNew && `${rest}` === linkedState) return;
  linkedState = `${rest}`;
  for (const link of document.querySelectorAll('a[href^="#cell="]')) {
    link.setAttribute("href", link.getAttribute("href").split("&")[0] + (linkedState && `&${linkedState}`));
  }
}

function filterDetails(feature, hardware) {
  for (const part of detail.querySelectorAll("[data-filters], [data-on]")) {
    const { filters, on = hardware } = part.dataset;
    part.hidden = (filters !== undefined && !filters.split(" ").includes(feature || "all")) || (hardware !== "" && on !== hardware);
  }
  for (const group of detail.querySelectorAll(".group")) {
    const left = [...group.querySelectorAll("li:not([hidden])")].reduce((sum, item) => sum + Number(item.dataset.count ?? 1), 0);
    group.hidden = !left;
    group.querySelector(".count")?.replaceChildren(left);
  }
  detail.querySelector(".no-verdict").hidden = detail.querySelector(".verdict:not([hidden])") !== null;
}

// Tab passes over a grid in one step, and the arrow keys move within it.
function oneTabStopEach() {
  for (const table of grids.querySelectorAll("table")) {
    table.querySelectorAll(".square").forEach((square, index) => (square.tabIndex = index ? -1 : 0));
  }
}

grids.addEventListener("focusin", ({ target }) => {
  if (!target.matches(".square")) return;
  target.closest("table").querySelector('.square[tabindex="0"]').tabIndex = -1;
  target.tabIndex = 0;
});

grids.addEventListener("keydown", (event) => {
  const cell = event.target.closest("td");
  if (!cell || event.altKey || event.ctrlKey || event.metaKey) return;
  const row = cell.parentElement;
  const moves = {
    ArrowLeft: cell.previousElementSibling,
    ArrowRight: cell.nextElementSibling,
    ArrowUp: row.previousElementSibling?.cells[cell.cellIndex],
    ArrowDown: row.nextElementSibling?.cells[cell.cellIndex],
    Home: row.querySelector("td"),
    End: row.querySelector("td:last-of-type"),
  };
  if (!(event.key in moves)) return;
  event.preventDefault();
  moves[event.key]?.querySelector(".square")?.focus();
});

grids.addEventListener("click", (event) => {
  const square = event.target.closest(".square");
  if (!square || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  change("cell", cellOf(square));
});

dialog.addEventListener("close", () => {
  if (dialog.open) return;
  if (state().get("cell") === shownCell) change("cell", "");
  [...grids.querySelectorAll("a.square")].find((link) => cellOf(link) === shownCell)?.focus();
});

for (const select of [...filters, ...choice]) {
  select.addEventListener("change", () => change(select.name, select.value));
}
window.addEventListener("hashchange", show);
oneTabStopEach();
show();
