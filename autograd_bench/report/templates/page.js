"use strict";
// Without this script the page shows everything, in its first order.
const byId = (id) => document.getElementById(id);
const table = byId("cases");
const cases = [...table.tBodies];
const columns = [...table.querySelectorAll("[data-sort]")];

const wordsOf = (entry) => entry.dataset.words.toLowerCase().split(" ");
const allWords = cases.flatMap(wordsOf);

// A whole name or a glob, as in --model-filter. While none matches, the beginning of a name will do.
function matcher(glob) {
  const source = glob.replace(/[^\w*?]/g, "\\$&").replaceAll("*", ".*").replaceAll("?", ".");
  const whole = new RegExp(`^${source}$`);
  const pattern = allWords.some((word) => whole.test(word)) ? whole : new RegExp(`^${source}`);
  return (word) => pattern.test(word);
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
  for (const entry of cases) {
    const isOfKind = !kind || entry.dataset.kind === kind;
    entry.hidden = !(isOfKind && conditions.every((holds) => holds(wordsOf(entry))));
  }
  byId("shown").value = `${cases.filter((entry) => !entry.hidden).length} of ${cases.length}`;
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
}

function readOut(event) {
  const history = event.target.closest(".history");
  byId("readout").hidden = !history;
  if (!history) return;
  const runs = byId("runs").children;
  const box = history.querySelector(".plot").getBoundingClientRect();
  const place = Math.floor(((event.clientX - box.left) / box.width) * runs.length);
  const run = Math.min(Math.max(place, 0), runs.length - 1);
  const times = new Map(history.dataset.points.split(";").map((point) => point.split(":")));
  const time = times.get(`${run}`) ?? "no time";
  byId("readout").value = `Run ${run + 1}, ${runs[run].textContent}: ${time}`;
}

for (const kind of new Set(cases.map((entry) => entry.dataset.kind))) {
  byId("kind").add(new Option(kind));
}
// A narrow screen has no room for the headings, so the order is in a list too.
byId("order").add(Object.assign(new Option(""), { disabled: true, selected: true }));
columns.forEach((column, index) => {
  byId("order").add(new Option(`${column.textContent} \u2191`, `${index} 1`));
  byId("order").add(new Option(`${column.textContent} \u2193`, `${index} -1`));
  column.addEventListener("click", () => {
    sort(column, column.getAttribute("aria-sort") === "ascending" ? -1 : 1);
  });
});
byId("order").addEventListener("change", (event) => {
  const [index, sign] = event.target.value.split(" ").map(Number);
  sort(columns[index], sign);
});
for (const entry of cases) {
  const button = entry.querySelector("[aria-expanded]");
  button.addEventListener("click", () => {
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
