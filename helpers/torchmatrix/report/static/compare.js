// Sets two cells' answers side by side. The address holds them, as in #old=NAME&new=NAME&feature=ddp&feature=data.
"use strict";

const form = document.getElementById("pair");
const view = document.getElementById("comparison");
const statusLine = document.getElementById("status");

// Strings become text, never markup.
function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

const counted = (number, noun) => `${number || "no"} ${noun}${number === 1 ? "" : "s"}`;
const percent = (value) => `${value < 0 ? "" : "+"}${(100 * value).toFixed(0)}%`;
const without = (flaws, others) => flaws.filter((flaw) => !others.some((other) => other.title === flaw.title));

// The answers under the chosen features' filters, as one.
function answerOf(side, features, flaws) {
  const answers = (features.length ? features : [""]).map((feature) => side.answers[feature]);
  const [problems, caveats] = [1, 2].map((part) => [...new Set(answers.flatMap((each) => each[part]))].map((n) => flaws[n]));
  const verdict = ["broken", "unknown", "works"].find((word) => answers.some(([own]) => own === word));
  return { verdict, problems, all: [...problems, ...without(caveats, problems)] };
}

function balance(brings, mends) {
  const silent = (flaws) => flaws.filter((flaw) => flaw.silent).length;
  const some = (flaws) => counted(flaws.length, "known issue") + (silent(flaws) ? ` (${silent(flaws)} silently wrong)` : "");
  const word = brings.length ? (mends.length ? "Mixed" : "Riskier") : mends.length ? "Safer" : "No different";
  return [word, `it mends ${some(mends)}, and brings ${some(brings)}`];
}

function conclusion(before, after, brings, mends, scope) {
  if (after.verdict !== "works") return `${after.verdict === "broken" ? "Not safe" : "Unknown"} ${scope}: the second is ${after.verdict}.`;
  if (before.verdict === "broken") return `Safer ${scope}: the first is broken, and the second works.`;
  const [word, why] = balance(brings, mends);
  if (!scope.includes("default")) return `${word} ${scope}: ${why}.`;
  const [usual, usualWhy] = balance(...[brings, mends].map((flaws) => flaws.filter((flaw) => flaw.byDefault)));
  return `${usual} ${scope}: ${usualWhy}. Over all settings, ${why}.`;
}

// A measurement of torch alone may stand for a cell with a library, and one with another library may not.
function distance(cell, other) {
  if (cell.hardware !== other.hardware || Object.keys(other.at).some((name) => !(name in cell.at))) return Infinity;
  const gaps = Object.keys(cell.at).map((name) => (name in other.at ? Math.abs(cell.at[name] - other.at[name]) : 2));
  return gaps.reduce((sum, gap) => sum + gap, cell.name === other.name ? 0 : 1e-6);
}

function nearest(items, far) {
  const best = items.reduce((best, item) => (far(item) < best.far ? { item, far: far(item) } : best), { far: Infinity });
  return best.item;
}

// For each machine, its cells that are nearest the two. Numbers and timings are compared only on one machine.
function pairsWith(key, cells, old, next) {
  const able = cells.filter((cell) => Object.keys(cell[key]).length);
  return [...new Set(able.map((cell) => cell.machine))]
    .map((machine) => able.filter((cell) => cell.machine === machine))
    .map((own) => ({ old: nearest(own, (cell) => distance(old, cell)), new: nearest(own, (cell) => distance(next, cell)) }))
    .filter((pair) => pair.old && pair.new && pair.old !== pair.new && shared(pair, key).length);
}

const shared = (pair, key) => Object.keys(pair.old[key]).filter((title) => Object.hasOwn(pair.new[key], title));

function numbers(pair, limit) {
  const runs = shared(pair, "weights").map((title) => [pair.old.weights[title], pair.new.weights[title]]);
  const gap = Math.max(...runs.flatMap(([a, b]) => a.values.map((value, index) => Math.abs(value - b.values[index]))));
  const size = `${gap <= limit ? "that differ only by rounding" : "that differ"}, by up to ${gap.toExponential(1)}`;
  const weights = runs.every(([a, b]) => a.sha256 === b.sha256) ? "bitwise the same weights" : `weights ${size}`;
  return `${counted(runs.length, "short fixed run")} of our own gave ${weights}`;
}

// Only intervals that lie apart show a change.
function speed(pair) {
  const timings = shared(pair, "overheads").map((title) => [title, pair.old.overheads[title], pair.new.overheads[title]]);
  const changed = timings.filter(([, [oldLow, , oldHigh], [low, , high]]) => low > oldHigh || high < oldLow);
  const changes = changed.map(([title, [, before], [, after]]) => `from ${percent(before)} to ${percent(after)} (${title})`);
  return `the overhead over plain torch ${changed.length ? `goes ${changes.join(", and ")}` : "is the same, within noise"}`;
}

function sentence(heading, pairs, [old, next], words) {
  const pair = nearest(pairs, (each) => distance(old, each.old) + distance(next, each.new));
  const own = pair?.old.name === old.name && pair?.new.name === next.name;
  const other = pair && `not measured for this pair. For the nearest that was, ${pair.old.label} to ${pair.new.label}: `;
  return element("p", element("b", `${heading}: `), pair ? `${own ? "" : other}${words(pair)}.` : "not measured, nor anything near it.");
}

function listed(heading, flaws) {
  const line = (flaw) => {
    const title = element(flaw.issue ? "a" : "span", flaw.title);
    if (flaw.issue) title.href = `issues.html#${encodeURIComponent(flaw.issue)}`;
    return element("li", title, " ", element("small", flaw.about));
  };
  return element("details", element("summary", `${heading}: ${flaws.length}`), element("ul", ...flaws.map(line)));
}

function comparison(sides, common, boxes) {
  const [old, next] = sides;
  const [before, after] = sides.map((side) => answerOf(side, boxes.map((box) => box.value), common.flaws));
  // A cell that cannot be imported lists no caveats, which is not to say that they came or went.
  const brings = without(old.unusable ? after.problems : after.all, before.all);
  const mends = next.unusable ? [] : without(before.all, after.all);
  const scope = boxes.length ? `for ${boxes.map((box) => box.dataset.title).join(" and ")}` : "with default settings";
  const resumed = (pair) => `one small network with AdamW, saved by the first, ${pair.outcome} under the second`;
  return [
    element("h2", conclusion(before, after, brings, mends, scope)),
    sentence("Checkpoints", common.checkpoints, sides, resumed),
    sentence("Numbers", pairsWith("weights", common.cells, old, next), sides, (pair) => numbers(pair, common.rounding)),
    sentence("Speed", pairsWith("overheads", common.cells, old, next), sides, speed),
    listed("What it brings", brings),
    listed("What it mends", mends),
    listed("In both", without(after.all, without(after.all, before.all))),
    element("p", element("small", `The first: ${old.mark}. The second: ${next.mark}.`)),
  ];
}

async function show() {
  const address = location.hash;
  fillFromTheAddress(form);
  const pair = form.elements;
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
    view.append(...comparison(sides, common, [...form.querySelectorAll(":checked[type=checkbox]")]));
  }
}

keepInTheAddress(form, show);
