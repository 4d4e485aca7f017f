// Filters the known issues. The address holds the filters, as in #harm=stops&feature=ddp, or one issue's name.
"use strict";

const form = document.getElementById("filters");
const issues = [...document.querySelectorAll(".issue")];
const texts = new Map(issues.map((issue) => [issue, issue.querySelector(".words").textContent.toLowerCase()]));

function fits(issue, wanted) {
  const has = (key, value) => JSON.parse(issue.dataset[key]).includes(value);
  const features = wanted.getAll("feature");
  return (
    ["library", "release", "harm"].every((key) => !wanted.get(key) || has(key, wanted.get(key))) &&
    (!features.length || features.some((feature) => has("feature", feature))) &&
    wanted.get("search").toLowerCase().split(/\s+/).every((word) => texts.get(issue).includes(word))
  );
}

function show() {
  fillFromTheAddress(form);
  const wanted = new FormData(form);
  const found = issues.filter((issue) => fits(issue, wanted));
  for (const issue of issues) issue.hidden = !found.includes(issue);
  document.getElementById("status").textContent = `${found.length} of ${issues.length} known issues.`;
  document.getElementById("commands").hidden = found.length > 0 && !wanted.get("search");
  document.querySelector(".issue:target")?.scrollIntoView();
}

keepInTheAddress(form, show);
