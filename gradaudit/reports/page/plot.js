// Error against tolerance, with a dot for each case.
const DOTS = { pass: "#1a7f3777", fail: "#cf222ecc", known: "#0969daaa", inconclusive: "#bf8700aa" };
const REACH = 24; // of a dot, in the canvas's pixels
let dots = [];

function drawPlot(cases) {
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
  dots = cases
    .filter((r) => r.error !== null && r.tolerance !== null && DOTS[r.status])
    .map((r) => ({ r, x: x(numeric(r.tolerance)), y: y(numeric(r.error)) }));
  const entry = (status) => element("span", {}, element("i", { style: `background: ${DOTS[status]}` }), status);
  const present = Object.keys(DOTS).filter((status) => dots.some((dot) => dot.r.status === status));
  const lacking = cases.length - dots.length;
  byId("legend").replaceChildren(...present.map(entry), lacking ? `${lacking} with no dot` : "");
  // Backwards, so that failures are drawn on top.
  for (const dot of [...dots].reverse()) {
    pen.fillStyle = DOTS[dot.r.status];
    pen.fillRect(dot.x - 4, dot.y - 4, 8, 8);
  }
}

// The case whose dot is nearest to the pointer, if one is near.
function caseAt(event) {
  const canvas = byId("scatter");
  const scale = canvas.width / canvas.clientWidth;
  let [nearest, least] = [null, REACH];
  for (const dot of dots) {
    const distance = Math.hypot(dot.x - event.offsetX * scale, dot.y - event.offsetY * scale);
    if (distance < least) [nearest, least] = [dot.r, distance];
  }
  return nearest;
}
