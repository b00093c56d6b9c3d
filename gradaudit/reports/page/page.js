"use strict";
const FIELDS = ["id", "op", "dtype", "mode", "execution", "status", "error", "tolerance", "reason", "notes", "replay", "heat"];
const SEVERITY = ["crash", "timeout", "fail", "error", "known", "inconclusive", "pass", "unsupported"];
const DOTS = { pass: "#1a7f3777", fail: "#cf222ecc", known: "#0969daaa", inconclusive: "#bf8700aa" };
const SELECTS = ["status", "dtype", "mode", "execution"];
const PAGE = 100;

const byId = (id) => document.getElementById(id);
// A matching value must not make an op look verified when its gradient was not.
const rank = (r) => (r.status === "pass" && ["value", "rejects"].includes(r.mode) ? SEVERITY.length : SEVERITY.indexOf(r.status));
const results = JSON.parse(byId("data").textContent)
  .map((record) => Object.fromEntries(FIELDS.map((name, i) => [name, record[i]])))
  .sort((a, b) => rank(a) - rank(b));
let shown = [];
let cell = null; // the op and dtype picked in the matrix

// Children are nodes or strings, and a string always becomes text.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// Numbers that JSON cannot hold arrive as strings.
const numeric = (value) => (typeof value === "string" ? Number(value.replace("inf", "Infinity")) : value);
const format = (value) => (value === null ? "-" : typeof value === "number" && value ? value.toExponential(1) : String(value));

function refresh() {
  const words = byId("search").value.trim().toLowerCase();
  const wanted = SELECTS.map((name) => [name, byId(name).value]).filter(([, value]) => value);
  const matching = results.filter(
    (r) => wanted.every(([name, value]) => r[name] === value) && `${r.id} ${r.reason}`.toLowerCase().includes(words),
  );
  shown = cell ? matching.filter((r) => r.op === cell.op && r.dtype === cell.dtype) : matching;
  const picked = cell ? ` (${cell.op}, ${cell.dtype}; click the cell again for all)` : "";
  byId("count").textContent = `${shown.length} of ${results.length} cases${picked}`;
  drawMatrix(matching);
  drawScatter();
  byId("cases").replaceChildren();
  listMore();
}

function drawMatrix(matching) {
  const dtypes = [...new Set(matching.map((r) => r.dtype))].sort();
  const ops = new Map();
  // Results are in order of severity, so the first for a cell has its worst verdict.
  for (const r of matching) {
    if (!ops.has(r.op)) ops.set(r.op, new Map());
    const worst = ops.get(r.op).get(r.dtype);
    if (!worst || (rank(worst) === rank(r) && numeric(r.error) > numeric(worst.error))) ops.get(r.op).set(r.dtype, r);
  }
  const body = element("tbody", {});
  for (const [op, row] of ops) {
    const cells = dtypes.map((dtype) => element("td", {}, row.has(dtype) ? matrixButton(row.get(dtype)) : ""));
    body.append(element("tr", {}, element("th", {}, op), ...cells));
  }
  const head = element("tr", {}, ...["op", ...dtypes].map((name) => element("th", {}, name)));
  byId("matrix").replaceChildren(element("thead", {}, head), body);
}

function matrixButton(r) {
  const onclick = () => {
    cell = cell && cell.op === r.op && cell.dtype === r.dtype ? null : r;
    refresh();
  };
  return element("button", { className: r.status, onclick }, r.error === null ? r.status : `${r.status} ${format(r.error)}`);
}

function drawScatter() {
  const canvas = byId("scatter");
  const pen = canvas.getContext("2d");
  const [low, high, left, bottom] = [-17, 3, 110, canvas.height - 70];
  const share = (value) => (Math.min(Math.max(Math.log10(value), low), high) - low) / (high - low);
  const x = (value) => left + share(value) * (canvas.width - left - 30);
  const y = (value) => bottom - share(value) * (bottom - 20);
  const line = (x0, y0, x1, y1, colour) => {
    pen.strokeStyle = colour;
    pen.beginPath();
    pen.moveTo(x0, y0);
    pen.lineTo(x1, y1);
    pen.stroke();
  };
  pen.reset();
  Object.assign(pen, { font: "22px system-ui, sans-serif", fillStyle: "#59636e", lineWidth: 2, textAlign: "center" });
  for (let power = -16; power <= high; power += 4) {
    line(x(10 ** power), 20, x(10 ** power), bottom, "#eceff2");
    line(left, y(10 ** power), x(Infinity), y(10 ** power), "#eceff2");
    pen.fillText(`1e${power}`, x(10 ** power), bottom + 30);
    pen.fillText(`1e${power}`, left - 40, y(10 ** power) + 8);
  }
  line(x(0), y(0), x(Infinity), y(Infinity), "#8c959f");
  pen.fillText("tolerance", (left + canvas.width) / 2, bottom + 62);
  pen.rotate(-Math.PI / 2);
  pen.fillText("max error", -bottom / 2, 20);
  pen.resetTransform();
  // Backwards, so that failures are drawn on top.
  for (const r of [...shown].reverse()) {
    if (r.error === null || r.tolerance === null || !DOTS[r.status]) continue;
    pen.fillStyle = DOTS[r.status];
    pen.fillRect(x(numeric(r.tolerance)) - 4, y(numeric(r.error)) - 4, 8, 8);
  }
}

function listMore() {
  const list = byId("cases");
  const start = list.childElementCount;
  shown.slice(start, start + PAGE).forEach((r, i) => {
    const numbers = element("span", { className: "numbers" }, `error ${format(r.error)}, tolerance ${format(r.tolerance)}`);
    const heading = element("summary", {}, element("span", { className: `badge ${r.status}` }, r.status), r.id, numbers);
    const item = element("details", {}, heading);
    const fill = () => item.childElementCount === 1 && item.append(...explanation(r));
    item.addEventListener("toggle", fill);
    if (start + i === 0 && r.status !== "pass") {
      item.open = true;
      fill();
    }
    list.append(item);
  });
  byId("more").hidden = list.childElementCount >= shown.length;
}

function explanation(r) {
  const notes = [["reason", r.reason], ...r.notes, ["replay", r.replay && element("code", {}, r.replay)]];
  const pairs = notes.filter(([, value]) => value).flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]);
  return [element("dl", {}, ...pairs), ...(r.heat ? [heatMaps(r.heat)] : [])];
}

function heatMaps(heat) {
  const [got, want] = [heat.theoretical, heat.numerical].map((rows) => rows.map((row) => row.map(numeric)));
  const gap = got.map((row, i) => row.map((value, j) => (value === null ? null : value - want[i][j])));
  const largest = (...maps) => Math.max(0, ...maps.flat(2).filter(Number.isFinite).map(Math.abs));
  const legend = `Rows: ${heat.rows} from ${heat.origin[0]}. Columns: ${heat.columns} from ${heat.origin[1]}. ` +
    "Red is positive, blue negative, grey not judged and black not finite.";
  return element(
    "div",
    { className: "maps" },
    heatMap("theoretical", got, largest(got, want)),
    heatMap("numerical", want, largest(got, want)),
    heatMap("difference", gap, largest(gap)),
    element("p", { className: "hint" }, legend),
  );
}

function heatMap(title, rows, largest) {
  const size = Math.min(20, Math.floor(320 / rows[0].length));
  const canvas = element("canvas", { width: size * rows[0].length, height: size * rows.length });
  const pen = canvas.getContext("2d");
  rows.forEach((row, i) =>
    row.forEach((value, j) => {
      const shade = `rgb(${value < 0 ? "9 105 218" : "207 34 46"} / ${Math.abs(value) / (largest || 1)})`;
      pen.fillStyle = value === null ? "#c4cad1" : Number.isFinite(value) ? shade : "#000";
      pen.fillRect(j * size, i * size, size, size);
    }),
  );
  return element("figure", {}, element("figcaption", {}, `${title}, up to ${format(largest)}`), canvas);
}

for (const name of SELECTS) {
  const values = [...new Set(results.map((r) => r[name]))];
  const everything = element("option", { value: "" }, `every ${name === "status" ? "verdict" : name}`);
  byId(name).append(everything, ...values.map((value) => element("option", { value }, value)));
}
byId("filters").addEventListener("input", refresh);
byId("filters").addEventListener("submit", (event) => event.preventDefault());
byId("more").addEventListener("click", listMore);
refresh();
