"use strict";
// Without this script the page shows everything, in its first order.
const byId = (id) => document.getElementById(id);
const table = byId("cases");
const cases = [...table.tBodies];
const columns = [...table.querySelectorAll("[data-sort]")];

// Laying out thousands of rows takes seconds.
let mostShown = 200;

const wordsOf = new Map(
  cases.map((entry) => [entry, `${entry.dataset.words} ${entry.dataset.kind}`.toLowerCase().split(" ")]),
);
const allWords = [...new Set([...wordsOf.values()].flat())];

function asPattern(part) {
  if (part.length > 1) return part.replace("[!", "[^"); // a class, such as [vj] or [!a-c]
  return { "*": ".*", "?": "." }[part] ?? `\\${part}`;
}

// A whole name or a glob, as in --model-filter. While none matches, a name's beginning will do, and
// failing that any part of it.
function matcher(glob) {
  const source = glob.replace(/\[!?(?:\w-\w|\w)+\]|\W/g, asPattern);
  try {
    const patterns = [`^${source}$`, `^${source}`, source].map((each) => new RegExp(each));
    const pattern = patterns.find((each) => allWords.some((word) => each.test(word))) ?? patterns[0];
    return (word) => pattern.test(word);
  } catch {
    return () => false; // a range that runs backwards
  }
}

// Commas separate alternatives, and ! leaves out what follows it.
function condition(term) {
  const globs = term.split(",").filter((glob) => glob && glob !== "!");
  const wanted = globs.filter((glob) => glob[0] !== "!").map(matcher);
  const unwanted = globs.filter((glob) => glob[0] === "!").map((glob) => matcher(glob.slice(1)));
  const hasAny = (words, matchers) => matchers.some((matches) => words.some(matches));
  return (words) => (!wanted.length || hasAny(words, wanted)) && !hasAny(words, unwanted);
}

function filter() {
  const text = byId("search").value.toLowerCase().replace(/[()]/g, "").replace(/\s*,\s*/g, ",");
  const conditions = text.split(/\s+/).map(condition);
  const kind = byId("kind").value;
  let matches = 0;
  for (const entry of [...table.tBodies]) {
    const isOfKind = !kind || entry.dataset.kind === kind;
    const isMatch = isOfKind && conditions.every((holds) => holds(wordsOf.get(entry)));
    matches += isMatch;
    entry.hidden = !isMatch || matches > mostShown;
  }
  byId("shown").value = `${matches} of ${cases.length}`;
  byId("hint").hidden = matches > 0;
  byId("more").hidden = matches <= mostShown;
  byId("more").textContent = `Show the other ${matches - mostShown}`;
}

function sort(column, sign) {
  const key = column.dataset.sort;
  const isText = key === "name" || key === "kind";
  const inOrder = (first, second) => {
    const [a, b] = [first.dataset[key], second.dataset[key]];
    if (!a || !b) return !a - !b; // what has no value comes last, either way
    return sign * (isText ? a.localeCompare(b) : a - b);
  };
  table.append(...[...cases].sort(inOrder));
  for (const other of columns) other.removeAttribute("aria-sort");
  column.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  byId("order").value = `${columns.indexOf(column)} ${sign}`;
  filter();
}

function readOut(event) {
  const history = event.target.closest(".history");
  byId("readout").hidden = !history;
  if (!history) return;
  const runs = byId("runs").children;
  const box = history.querySelector(".plot").getBoundingClientRect();
  const place = Math.floor(((event.clientX - box.left) / box.width) * runs.length);
  const run = Math.min(Math.max(place, 0), runs.length - 1);
  const time = history.closest("tbody").querySelector(`[data-run="${run}"]`)?.textContent;
  byId("readout").value = `${runs[run].textContent}: ${time?.replace(/^\d+: /, "") ?? "no time"}`;
}

for (const kind of new Set(cases.map((entry) => entry.dataset.kind))) {
  byId("kind").add(new Option(kind));
}
// A narrow screen has no room for the headings, so the order is in a list too.
byId("order").add(new Option("importance", "", true, true));
columns.forEach((column, index) => {
  byId("order").add(new Option(`${column.textContent} \u2191`, `${index} 1`));
  byId("order").add(new Option(`${column.textContent} \u2193`, `${index} -1`));
  column.addEventListener("click", () => {
    sort(column, column.getAttribute("aria-sort") === "ascending" ? -1 : 1);
  });
});
byId("order").addEventListener("change", (event) => {
  const [index, sign] = event.target.value.split(" ").map(Number);
  if (sign) return sort(columns[index], sign);
  table.append(...cases);
  for (const column of columns) column.removeAttribute("aria-sort");
  filter();
});
byId("more").addEventListener("click", () => {
  mostShown = Infinity;
  filter();
});
for (const entry of cases) {
  const button = entry.querySelector("[aria-expanded]");
  entry.rows[0].addEventListener("click", (event) => {
    if (event.target.closest(".history")) return; // a tap there reads out a run
    button.setAttribute("aria-expanded", entry.classList.toggle("open"));
  });
}
byId("search").addEventListener("input", filter);
byId("kind").addEventListener("change", filter);
if (byId("readout")) {
  document.addEventListener("pointermove", readOut);
  document.addEventListener("pointerdown", readOut);
}
document.body.classList.add("scripted");
byId("controls").hidden = false;
filter();
