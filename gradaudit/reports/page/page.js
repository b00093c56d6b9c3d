// The filters, the matrix and the list. The address holds the whole state, so links, Back and reloading work.
const SELECTS = ["status", "dtype", "mode", "execution", "pattern"];
const EXACT = ["status", "dtype", "mode", "execution", "op", "fault", "id"];
const DTYPES = ["float16", "bfloat16", "float32", "float64", "complex64", "complex128"];
const PAGE = 100;
let shown = [];

const state = () => new URLSearchParams(location.hash.slice(1));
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

function matcher(wanted, ignored = []) {
  const words = (wanted.get("q") ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  const exact = EXACT.filter((name) => wanted.get(name) && !ignored.includes(name)).map((name) => [name, wanted.get(name)]);
  const pattern = wanted.get("pattern");
  const searched = (r) => (r.searched ??= [r.id, r.status, r.reason, r.patterns].join(" ").toLowerCase());
  return (r) =>
    exact.every(([name, value]) => String(r[name]) === value) &&
    (!pattern || patternsOf(r).includes(pattern)) &&
    words.every((word) => searched(r).includes(word));
}

function refresh() {
  const wanted = state();
  if (byId("search").value !== (wanted.get("q") ?? "")) byId("search").value = wanted.get("q") ?? "";
  for (const name of SELECTS) byId(name).value = wanted.get(name) ?? "";
  shown = results.filter(matcher(wanted));
  const picks = [wanted.get("op"), wanted.get("fault") && `fault ${wanted.get("fault")}`, wanted.get("id") && "one case"];
  byId("count").textContent = [`${shown.length} of ${results.length} cases`, ...picks].filter(Boolean).join(", ");
  byId("clear").hidden = ![...wanted.values()].some(Boolean);
  drawMatrix(wanted);
  drawPlot(wanted.get("id") ? results.filter(matcher(wanted, ["id"])) : shown);
  byId("cases").replaceChildren();
  listMore();
}

// For each op and dtype, the worst of all its cases, whatever the filters hide.
const worstOf = new Map();
for (const r of results) {
  if (!worstOf.has(r.op)) worstOf.set(r.op, new Map());
  // Results are in order of severity, so the first for a cell has its worst verdict.
  const worst = worstOf.get(r.op).get(r.dtype);
  if (!worst || (rank(worst) === rank(r) && numeric(r.error) > numeric(worst.error))) worstOf.get(r.op).set(r.dtype, r);
}

function drawMatrix(wanted) {
  // Picking a cell leaves the others in view.
  const matching = results.filter(matcher(wanted, wanted.get("op") ? ["op", "dtype", "id"] : ["id"]));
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
    onclick: () => change(isPicked ? { op: "", dtype: "" } : { op: r.op, dtype: r.dtype }),
  };
  const error = r.error === null ? "" : element("span", {}, format(r.error));
  return element("button", properties, element("small", {}, r.dtype), element("span", {}, verdict), " ", error);
}

function listMore() {
  const list = byId("cases");
  const start = list.childElementCount;
  shown.slice(start, start + PAGE).forEach((r, i) => {
    const numbers = element("span", { className: "numbers" }, `error ${format(r.error)}, tolerance ${format(r.tolerance)}`);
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
  byId("listing").scrollIntoView();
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
addEventListener("popstate", refresh);
addEventListener("pageshow", refresh);
refresh();
