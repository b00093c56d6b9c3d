"use strict";
// The results, and what every part of the page uses.
const FIELDS = [
  "id", "op", "dtype", "mode", "execution", "status", "error", "tolerance", "reason", "notes", "replay", "heat", "patterns", "faults",
];
const SEVERITY = ["crash", "timeout", "fail", "error", "known", "inconclusive", "pass", "unsupported"];

const byId = (id) => document.getElementById(id);
// A matching value must not make an op look verified when its gradient was not.
const isValueOnly = (r) => r.status === "pass" && ["value", "rejects"].includes(r.mode);
const rank = (r) => (isValueOnly(r) ? SEVERITY.length : SEVERITY.indexOf(r.status));
const results = JSON.parse(byId("data").textContent)
  .map((record) => Object.fromEntries(FIELDS.map((name, i) => [name, record[i]])))
  .sort((a, b) => rank(a) - rank(b) || isShrunk(b) - isShrunk(a));

function isShrunk(r) {
  return r.notes.some(([label]) => label === "smallest");
}

// Children are nodes or strings, and a string always becomes text.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// Numbers that JSON cannot hold arrive as strings.
const numeric = (value) => (typeof value === "string" ? Number(value.replace("inf", "Infinity")) : value);
const format = (value) => (value === null ? "-" : typeof value === "number" && value ? value.toExponential(1) : String(value));
