// Joins the view to Gradio, which provides `element`, `props`, `watch` and `trigger`.
const view = new SweepView(element.querySelector(".sweep"), {
  onOpen(index) {
    trigger("opened", { index });
    const behavior = matchMedia("(prefers-reduced-motion)").matches ? "auto" : "smooth";
    requestAnimationFrame(() => document.querySelector(".sweep-player").scrollIntoView({ behavior, block: "nearest" }));
  },
  onCompare(cells, names) {
    trigger("compared", { cells, names });
  },
});
let [opening, read, state] = [null, 0, {}];

/** The value is a growing string of JSON lines: the empty grid, and then what has changed. */
function take() {
  const lines = props.value ?? "";
  const first = lines.slice(0, lines.indexOf("\n"));
  if (first !== opening) [opening, read] = [first, 0];
  for (const line of lines.slice(read).split("\n").filter(Boolean)) {
    const event = JSON.parse(line);
    if (event.type === "grid") state = { ...event.state, id: opening };
    if (event.type === "error") state.error = event.message;
    if (event.type === "changes") Object.assign(Object.assign(state, event.summary).cells, event.cells);
  }
  read = Math.max(read, lines.length);
  view.show(state);
}

document.addEventListener("playground-cut-off", () => {
  if (state.cells && !("csv" in state)) view.show({ ...state, error: "The sweep broke off with the connection." });
});
watch("value", take);
take();
