// Compares two cells, by the rules of `torchmatrix diff`. The address holds them, as in #old=NAME&new=NAME.
"use strict";

const pair = document.getElementById("pair").elements;
const view = document.getElementById("comparison");
const statusLine = document.getElementById("status");

// Strings become text, never markup.
function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function section(title, items, otherwise) {
  const body = items.length ? element("ul", ...items.map((item) => element("li", item))) : element("p", otherwise);
  return element("section", element("h2", title), body);
}

function faultLine(fault, scenarios) {
  const title = element(fault.issue ? "a" : "span", fault.title);
  if (fault.issue) title.href = `issues.html#${fault.issue}`;
  const extent = scenarios ? `${scenarios} scenario${scenarios > 1 ? "s" : ""}` : "the whole cell";
  return element("span", title, " ", element("small", `${fault.harm}; ${extent}`));
}

// What is wrong on `side`, in the scenarios that are `among` these, with the most harmful first.
function faults(side, among) {
  const groups = new Map();
  for (const fault of among.map((number) => side.wrong[number]).filter(Boolean)) {
    groups.set(fault.title, [fault, (groups.get(fault.title)?.[1] ?? 0) + 1]);
  }
  return [...groups.values()].sort(([a], [b]) => a.rank - b.rank).map((group) => faultLine(...group));
}

const ran = (side) => [...side.passed, ...Object.keys(side.wrong).map(Number)];
const shared = (one, other) => Object.keys(one).filter((title) => Object.hasOwn(other, title));
const percent = (value) => `${value < 0 ? "" : "+"}${(100 * value).toFixed(1)}%`;

function outcomes(old, next, titles) {
  const whole = (side) => [faultLine(side.unusable, 0)];
  const gone = next.unsupported.filter((number) => old.passed.includes(number));
  const breaks = [...faults(next, old.passed), ...gone.map((number) => `No longer supported: ${titles[number]}`)];
  const both = ran(old).filter((number) => ran(next).includes(number)).length;
  const none = both ? "Nothing, in the scenarios that ran on both sides." : "Unknown: no scenario ran on both sides.";
  const counts = `${both} scenarios ran on both sides, and ${ran(old).length + ran(next).length - 2 * both} on only one.`;
  const onlyNew = Object.keys(next.wrong).map(Number).filter((number) => !ran(old).includes(number));
  return [
    element("p", counts),
    section("What breaks", next.unusable && !old.unusable ? whole(next) : breaks, none),
    section("What is mended", old.unusable && ran(next).length ? whole(old) : faults(old, next.passed), none),
    section("Still wrong", old.unusable && next.unusable ? whole(next) : faults(next, Object.keys(old.wrong)), none),
    ...(onlyNew.length ? [section("Wrong in scenarios that ran only on the second", faults(next, onlyNew))] : []),
  ];
}

function numbers(old, next, limit) {
  return shared(old.weights, next.weights).map((title) => {
    const [a, b] = [old.weights[title], next.weights[title]];
    if (a.sha256 === b.sha256) return `${title}: bitwise the same`;
    const gap = Math.max(...a.values.map((value, index) => Math.abs(value - b.values[index])));
    const close = a.values.length === b.values.length && gap <= limit;
    return `${title}: ${close ? "differs by rounding" : "different"}, by ${gap.toExponential(1)}`;
  });
}

// Only intervals that lie apart show a change.
function speeds(old, next) {
  return shared(old.overheads, next.overheads).map((title) => {
    const [[oldLow, before, oldHigh], [low, after, high]] = [old.overheads[title], next.overheads[title]];
    const change = low > oldHigh ? "higher" : high < oldLow ? "lower" : "within noise";
    return `${title}: overhead from ${percent(before)} to ${percent(after)}, ${change}`;
  });
}

function comparison([old, next], [oldName, newName], common) {
  const alike = old.machine === next.machine;
  const unlike = "Not compared: the two were measured on different hardware.";
  const reads = (reader, writer, way) => (reader.reads[writer] ?? []).map((line) => `${way}. ${line}`);
  const checkpoints = [...reads(next, oldName, "First to second"), ...reads(old, newName, "Second to first")];
  return [
    element("p", element("b", "From: "), `${old.verdict}.`),
    element("p", element("b", "To: "), `${next.verdict}.`),
    ...outcomes(old, next, common.titles),
    section("The numbers", alike ? numbers(old, next, common.rounding) : [], alike ? "Untested: they share no fixed run." : unlike),
    section("The checkpoints", checkpoints, "Untested: neither has loaded a checkpoint of the other."),
    section("The speed", alike ? speeds(old, next) : [], alike ? "Untested: they share no timing." : unlike),
  ];
}

async function show() {
  const address = location.hash;
  for (const select of pair) choose(select, state().get(select.name) ?? "");
  const names = [pair.old.value, pair.new.value];
  const files = names.every(Boolean) ? ["sides.js", ...names.map((name) => `sides/${name}.js`)] : [];
  const contents = await Promise.all(files.map(load));
  if (address !== location.hash) return;

  const [common, ...cells] = contents;
  const sides = cells.map((cell) => cell?.[pair.hardware.value]);
  const lacking = [pair.old, pair.new][sides.indexOf(undefined)];
  view.replaceChildren();
  if (!files.length) statusLine.textContent = "Choose two cells.";
  else if (contents.includes(undefined)) statusLine.textContent = cannotLoad("A cell", files[contents.indexOf(undefined)]);
  else if (lacking) statusLine.textContent = `${lacking.selectedOptions[0].text} was not measured on ${pair.hardware.selectedOptions[0].text}.`;
  else {
    statusLine.textContent = "";
    view.append(...comparison(sides, names, common));
  }
}

for (const select of pair) {
  select.addEventListener("change", () => {
    remember(select.name, select.value);
    show();
  });
}
window.addEventListener("hashchange", show);
show();
