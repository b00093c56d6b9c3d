// The filters, the matrix and the list. The address holds the whole state, so links, Back and reloading work.
const SELECTS = ["status", "dtype", "mode", "execution", "pattern"];
const FILTERS = {
  q: "the search", status: "verdict", dtype: "dtype", mode: "mode", execution: "execution", pattern: "pattern", op: "op", fault: "fault", id: "case",
};
const DTYPES = ["float16", "bfloat16", "float32", "float64", "complex64", "complex128"];
const PAGE = 100;
let shown = [];

const state = () => new URLSearchParams(location.hash.slice(1));
const numbersOf = (r) => `error ${format(r.error)}, tolerance ${format(r.tolerance)}`;
const patternsOf = (r) => r.patterns.split(" ").filter(Boolean);

function address(entries) {
  return `#${new URLSearchParams(Object.entries(entries).filter(([, value]) => value))}`;
}

// Typing takes one step in the history, and not one for each letter.
function change(changes, isTyping = false) {
  const next = address({ ...Object.fromEntries(state()), id: "", ...changes });
  history[isTyping && history.state?.isTyping ? "replaceState" : "pushState"]({ isTyping }, "", next);
  refresh();
}

// All that the list shows of a case.
function textOf(r) {
  const parts = [r.id, r.status, numbersOf(r), r.patterns, "reason", r.reason, ...r.notes.flat(), r.replay];
  return (r.text ??= parts.join(" ").toLowerCase());
}

// Each filter in force, in words and as a test.
function filters(wanted, ignored = []) {
  const words = (wanted.get("q") ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  const tests = {
    q: (r) => words.every((word) => textOf(r).includes(word)),
    pattern: (r, value) => patternsOf(r).includes(value),
    fault: (r, value) => r.faults.includes(Number(value)),
  };
  return Object.entries(FILTERS)
    .filter(([name]) => wanted.get(name) && !ignored.includes(name))
    .map(([name, label]) => {
      const [value, test] = [wanted.get(name), tests[name] ?? ((r, value) => r[name] === value)];
      return { words: `${label} "${value}"`, test: (r) => test(r, value) };
    });
}

const passing = (chosen) => results.filter((r) => chosen.every(({ test }) => test(r)));

// The filters that leave nothing by themselves, or else the fewest that do so together.
function whyEmpty(active) {
  if (!results.length) return "This run has no cases.";
  const named = (chosen, joint) => chosen.map(({ words }) => words).join(joint);
  const alone = active.filter((filter) => !passing([filter]).length);
  if (alone.length) return `No case matches ${named(alone, ", nor ")}.`;
  const without = (chosen, filter) => chosen.filter((other) => other !== filter);
  const needed = active.reduce((kept, filter) => (passing(without(kept, filter)).length ? kept : without(kept, filter)), active);
  return `No case matches ${named(needed, " together with ")}.`;
}

function refresh() {
  const wanted = state();
  if (byId("search").value !== (wanted.get("q") ?? "")) byId("search").value = wanted.get("q") ?? "";
  for (const name of SELECTS) byId(name).value = wanted.get(name) ?? "";
  shown = passing(filters(wanted));
  byId("nothing").textContent = shown.length ? "" : whyEmpty(filters(wanted));
  const picks = [wanted.get("op"), wanted.get("fault") && `fault ${wanted.get("fault")}`, wanted.get("id") && "one case"];
  byId("count").textContent = [`${shown.length} of ${results.length} cases`, ...picks].filter(Boolean).join(", ");
  byId("clear").hidden = ![...wanted.values()].some(Boolean);
  drawMatrix(wanted);
  drawPlot(wanted.get("id") ? passing(filters(wanted, ["id"])) : shown);
  byId("cases").replaceChildren();
  listMore();
}

// For each op and dtype, the worst verdict and the largest error of all its cases, whatever the filters hide.
const worstOf = new Map();
const sizeOf = (error) => (error === null ? -1 : Number.isNaN(numeric(error)) ? Infinity : numeric(error));
for (const r of results) {
  if (!worstOf.has(r.op)) worstOf.set(r.op, new Map());
  // Results are in order of severity, so the first for a cell has its worst verdict.
  const worst = worstOf.get(r.op).get(r.dtype) ?? r;
  const isLarger = sizeOf(r.error) > sizeOf(worst.error) && !(worst.error === null && isValueOnly(r));
  worstOf.get(r.op).set(r.dtype, isLarger ? { ...worst, error: r.error } : worst);
}

function drawMatrix(wanted) {
  // Picking a cell leaves the others in view.
  const matching = passing(filters(wanted, wanted.get("op") ? ["op", "dtype", "id"] : ["id"]));
  const [ops, present] = ["op", "dtype"].map((name) => new Set(matching.map((r) => r[name])));
  const dtypes = [...present].sort((a, b) => DTYPES.indexOf(a) - DTYPES.indexOf(b));
  const focused = document.activeElement.id;
  const body = element("tbody", {});
  for (const [op, row] of worstOf) {
    if (!ops.has(op)) continue;
    const cells = dtypes.map((dtype) => element("td", {}, row.has(dtype) ? matrixButton(row.get(dtype), wanted) : ""));
    body.append(element("tr", {}, element("th", {}, op), ...cells));
  }
  const head = element("tr", {}, ...["op", ...dtypes].map((name) => element("th", {}, name)));
  byId("matrix").replaceChildren(element("thead", {}, head), body);
  byId("matrix").style.setProperty("--columns", Math.min(dtypes.length, 4));
  if (focused.startsWith("cell ")) byId(focused)?.focus();
}

function matrixButton(r, wanted) {
  const isPicked = wanted.get("op") === r.op && wanted.get("dtype") === r.dtype;
  const verdict = isValueOnly(r) ? "value only" : r.status;
  const properties = {
    id: `cell ${r.op} ${r.dtype}`,
    className: isValueOnly(r) ? "unsupported" : r.status,
    ariaPressed: String(isPicked),
    ariaLabel: `${r.op}, ${r.dtype}: ${verdict}, max error ${format(r.error)}`,
    onclick: () => {
      change(isPicked ? { op: "", dtype: "" } : { op: r.op, dtype: r.dtype });
      if (!isPicked) showCases();
    },
  };
  const error = r.error === null ? "" : element("span", {}, format(r.error));
  return element("button", properties, element("small", {}, r.dtype), element("span", {}, verdict), " ", error);
}

function listMore() {
  const list = byId("cases");
  const start = list.childElementCount;
  shown.slice(start, start + PAGE).forEach((r, i) => {
    const numbers = element("span", { className: "numbers" }, numbersOf(r));
    const badge = element("span", { className: `badge ${r.status}` }, r.status);
    const item = element("details", {}, element("summary", {}, badge, element("span", { className: "name" }, r.id), numbers));
    const fill = () => item.childElementCount === 1 && item.append(...explanation(r));
    item.addEventListener("toggle", fill);
    if (start + i === 0 && (r.status !== "pass" || shown.length === 1)) {
      item.open = true;
      fill();
    }
    list.append(item);
  });
  if (start) list.children[start]?.firstChild.focus();
  byId("more").hidden = list.childElementCount >= shown.length;
}

function explanation(r) {
  const link = element("a", { href: address({ id: r.id }) }, "this case alone");
  const notes = [["reason", r.reason], ...r.notes, ["replay", r.replay && copyable(r.replay)], ["link", link]];
  const pairs = notes.filter(([, value]) => value).flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]);
  return [element("dl", {}, ...pairs), ...(r.heat ? [heatMaps(r.heat)] : [])];
}

function copyable(command) {
  const code = element("code", {}, command);
  const button = element("button", { type: "button", className: "copy", ariaLive: "polite" }, "Copy");
  button.onclick = async () => {
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(command);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected: press Ctrl+C"; // a page that is not served securely has no clipboard
    }
  };
  return element("span", {}, code, " ", button);
}

function goToCases() {
  byId("cases").querySelector("summary")?.focus({ preventScroll: true });
  showCases();
}

function showCases() {
  measureFilters();
  byId("listing").scrollIntoView();
}

// The bar of filters covers the top of the window, in as many lines as it needs.
function measureFilters() {
  const isSticky = getComputedStyle(byId("filters")).position === "sticky";
  document.documentElement.style.setProperty("--filters", `${isSticky ? byId("filters").offsetHeight : 0}px`);
}

// An address that picks cases leads to them, also when it is opened or pasted.
function arrive() {
  refresh();
  if (["id", "fault", "op"].some((name) => state().get(name))) showCases();
}

for (const name of SELECTS) {
  const values = [...new Set(results.flatMap((r) => (name === "pattern" ? patternsOf(r) : r[name])))];
  const everything = element("option", { value: "" }, `every ${name === "status" ? "verdict" : name}`);
  byId(name).append(everything, ...values.map((value) => element("option", { value }, value)));
  byId(name).hidden = values.length < (name === "pattern" ? 1 : 2);
  byId(name).addEventListener("input", () => change({ [name]: byId(name).value }));
}
byId("search").addEventListener("input", () => change({ q: byId("search").value }, true));
byId("filters").addEventListener("submit", (event) => {
  event.preventDefault();
  goToCases();
});
byId("clear").addEventListener("click", () => {
  change(Object.fromEntries([...state().keys()].map((name) => [name, ""])));
  byId("search").focus();
});
byId("more").addEventListener("click", listMore);
byId("scatter").addEventListener("mousemove", (event) => {
  const r = caseAt(event);
  event.target.title = r ? `${r.id}: ${r.status}` : "";
  event.target.style.cursor = r ? "pointer" : "";
});
byId("scatter").addEventListener("click", (event) => {
  const r = caseAt(event);
  if (!r) return;
  change({ id: r.id });
  goToCases();
});
document.addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.pushState(null, "", link.getAttribute("href"));
  refresh();
  goToCases();
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, select")) return;
  event.preventDefault();
  byId("search").focus();
});
history.scrollRestoration = "manual";
new ResizeObserver(measureFilters).observe(byId("filters"));
addEventListener("popstate", arrive);
addEventListener("pageshow", arrive);
refresh();
