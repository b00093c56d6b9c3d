// A failure's heat maps.
function heatMaps(heat) {
  const [got, want] = [heat.theoretical, heat.numerical].map((rows) => rows.map((row) => row.map(numeric)));
  const gap = got.map((row, i) => row.map((value, j) => (value === null ? null : value - want[i][j])));
  const largest = (...maps) => Math.max(0, ...maps.flat(2).filter(Number.isFinite).map(Math.abs));
  const legend = `${heat.axes[0].toUpperCase()}${heat.axes.slice(1)}. Red is positive, blue negative, grey not judged and black not finite.`;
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
  const canvas = element("canvas", { width: size * rows[0].length, height: size * rows.length, role: "img", ariaLabel: title });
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
