// What the pages share: the state in the address, files that load on demand, and the copy buttons.
"use strict";

// They come as scripts, because file:// forbids fetch. Any HTML in them was escaped when the report was written.
const loaded = new Map();
window.torchmatrixLoaded = (file, content) => loaded.set(file, content);

// Gives undefined where the file is missing or damaged.
function load(file) {
  if (loaded.has(file)) return Promise.resolve(loaded.get(file));
  return new Promise((resolve) => {
    const script = Object.assign(document.createElement("script"), { src: file });
    script.onload = script.onerror = () => resolve(loaded.get(file));
    document.head.append(script);
  });
}

const cannotLoad = (what, file) => `${what} could not be loaded: ${file} is missing or damaged. Write the report again.`;

const state = () => new URLSearchParams(location.hash.slice(1));

function remember(name, value) {
  const next = state();
  if (value) next.set(name, value);
  else next.delete(name);
  history.pushState(null, "", `#${next}`);
}

// A value that the list lacks leaves the option that the page was written with.
function choose(select, value) {
  select.value = value;
  if (select.selectedIndex < 0) select.selectedIndex = select.querySelector("[selected]")?.index ?? 0;
}

function fillFromTheAddress(form) {
  for (const field of form.querySelectorAll("[name]")) {
    const values = state().getAll(field.name);
    if (field.type === "checkbox") field.checked = values.includes(field.value);
    else if (field.tagName === "SELECT") choose(field, values[0] ?? "");
    else if (field.value !== (values[0] ?? "")) field.value = values[0] ?? "";
  }
}

// A form is inert until the address has filled it, which would undo any choice that was made while the page loaded.
window.addEventListener("pageshow", () => [...document.forms].forEach((form) => (form.inert = false)));

// Each choice is a step of the history, and the letters of a search are one step together.
function keepInTheAddress(form, show) {
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", ({ target }) => {
    const step = target.type === "search" && state().has(target.name) ? "replaceState" : "pushState";
    history[step](null, "", `#${new URLSearchParams([...new FormData(form)].filter(([, value]) => value))}`);
    show();
  });
  window.addEventListener("hashchange", show);
  window.addEventListener("pageshow", show); // also after Back, when the browser has put back the form's old values
}

document.addEventListener("click", async ({ target }) => {
  if (!target.matches(".copy")) return;
  const command = target.previousElementSibling;
  getSelection().selectAllChildren(command);
  try {
    await navigator.clipboard.writeText(command.textContent);
    target.textContent = "Copied";
  } catch {
    target.textContent = "Selected: press Ctrl+C"; // a page served over plain http has no clipboard
  }
  target.addEventListener("blur", () => (target.textContent = "Copy"), { once: true });
});
