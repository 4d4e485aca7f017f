// Searches the known issues: by each one's error pattern, and else by words.
"use strict";

const LONGEST = 20000; // of a longer paste only the end is searched, where a traceback has its error
const search = document.getElementById("search");
const list = document.getElementById("issues");
const issues = [...list.querySelectorAll(".issue")];

function givesError(issue, text) {
  try {
    return new RegExp(issue.dataset.error.replace(/^\(\?[a-z]+\)/, "").replaceAll("(?P<", "(?<"), "m").test(text);
  } catch {
    return false; // a pattern that only Python reads
  }
}

function show() {
  const pasted = search.value.slice(-LONGEST).replace(/\x1b\[[\d;]*m/g, "").trim();
  const unwrapped = pasted.replace(/\s+/g, " ");
  const words = unwrapped.toLowerCase().split(" ");
  const byError = pasted ? issues.filter((issue) => givesError(issue, pasted) || givesError(issue, unwrapped)) : [];
  const hasWords = (issue) => {
    const text = issue.textContent.toLowerCase();
    return words.every((word) => text.includes(word));
  };
  const found = byError.length ? byError : issues.filter(hasWords);
  for (const issue of issues) issue.hidden = !found.includes(issue);
  list.dataset.search = !pasted ? "" : byError.length ? "error" : "words";
  const some = found.length === 1 ? "1 known issue has" : `${found.length} known issues have`;
  const none = "No known issue fits. `torchmatrix explain` also knows faults of installs and imports, and removed names.";
  const said = found.length ? `${some} ${byError.length ? "this error" : "these words"}.` : none;
  document.getElementById("status").textContent = pasted ? said : "";
}

search.addEventListener("input", show);
show();
