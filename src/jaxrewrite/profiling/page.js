"use strict";

const ROW_HEIGHT = 38;
const MOST_ROWS = 12;
const boxes = JSON.parse(document.getElementById("boxes").textContent);
const column = (name) => boxes.map((box) => box[name]);
const rows = Math.min(MOST_ROWS, Math.max(...column("id").map((id) => id.split(".").length)));

function showLine(anchor) {
  const line = document.getElementById(anchor);
  if (!line) return;
  document.querySelector("#source .chosen")?.classList.remove("chosen");
  line.classList.add("chosen");
  const pane = document.getElementById("source");
  pane.scrollTop += line.getBoundingClientRect().top - pane.getBoundingClientRect().top - pane.clientHeight / 3;
}

const flames = {
  type: "icicle",
  ids: column("id"),
  parents: column("parent"),
  labels: column("label"),
  values: column("remainder"),
  hovertext: column("hover"),
  customdata: column("anchor"),
  hoverinfo: "text",
  marker: { colors: column("colour") },
  leaf: { opacity: 1 },
  textfont: { color: "#1c2127", size: 12 },
  tiling: { orientation: "v", pad: 1 },
  maxdepth: MOST_ROWS,
  sort: false,
};
const layout = {
  height: rows * ROW_HEIGHT + 28,
  margin: { t: 28, r: 0, b: 0, l: 0 },
  paper_bgcolor: "transparent",
  uniformtext: { minsize: 11, mode: "hide" },
  hoverlabel: { align: "left" },
};
Plotly.newPlot("graph", [flames], layout, { displayModeBar: false, responsive: true }).then((graph) => {
  graph.on("plotly_icicleclick", (event) => showLine(event.points[0].customdata));
});

const links = document.querySelectorAll(".spot a");
for (const link of links) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    showLine(link.hash.slice(1));
  });
}
if (links.length) showLine(links[0].hash.slice(1));
