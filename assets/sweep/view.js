const LONGEST_PREVIEW = 280;

function node(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

const percent = (share) => `${Math.round(share * 100)}%`;
const passes = (count) => `${Number(count.toFixed(1))} ${count === 1 ? "pass" : "passes"}`;
const preview = (text) => (text.length > LONGEST_PREVIEW ? `${text.slice(0, LONGEST_PREVIEW).toWellFormed()}…` : text);

/** Shows a sweep's grid and plot. The first setting runs across; the second and the prompts run down. */
class SweepView {
  constructor(root, onOpen = null) {
    Object.assign(this, { root, onOpen, layout: null });
    this.find("csv").onclick = () => this.save("sweep.csv", "text/csv", `\ufeff${this.state.csv}`);
    this.find("svg").onclick = () => this.save("sweep.svg", "image/svg+xml", this.state.plot);
  }

  find(name) {
    return this.root.querySelector(`.sweep-${name}`);
  }

  show(state) {
    this.state = state;
    const ended = "csv" in state;
    this.root.dataset.stage = state.error ? "error" : ended ? "done" : state.cells ? "running" : "idle";
    const seed = ended && state.seed !== null ? `, seed ${state.seed}` : "";
    const hint = ended && this.onOpen && state.cells.some((cell) => cell.finish_reason) ? ". Click a cell to play it." : "";
    this.find("status").textContent = state.error ?? (state.status ?? "") + seed + hint;
    const bar = this.root.querySelector("progress");
    Object.assign(bar, { hidden: ended || !state.cells, max: state.total ?? 1, value: state.done ?? 0 });
    this.find("saves").hidden = !ended;
    Object.assign(this.find("verdict"), { textContent: state.verdict ?? "", hidden: !ended || !state.verdict });
    const warnings = state.warnings?.join(" ") ?? "";
    Object.assign(this.find("warnings"), { textContent: warnings, hidden: !warnings });
    this.find("welcome").hidden = Boolean(state.cells);
    this.find("grid").hidden = !state.cells;
    this.find("plot").hidden = !state.points?.some((point) => point.quality !== null);
    if (!state.cells) return;
    if (this.layout !== (state.id ?? "")) this.layOut(state);
    state.cells.forEach((cell, index) => this.fill(cell, index, ended));
    for (const point of state.points) this.summarise(point);
    const best = ended && state.points.length > 1 ? `:${state.best?.point}` : null;
    for (const [key, place] of this.places) place.classList.toggle("sweep-best", key.endsWith(best));
    if (this.plot !== state.plot) this.drawPlot(state.plot);
  }

  layOut({ id = "", kind, axes: [across = { name: "", labels: ["Result"] }, down], prompts }) {
    Object.assign(this, { layout: id, places: new Map(), shown: [] });
    const table = node("table", kind);
    const several = prompts.length > 1;
    const addRow = (section, heading, key) => {
      const row = section.insertRow();
      if (down || several) row.append(Object.assign(heading, { scope: "row" }));
      across.labels.forEach((_, column) => this.places.set(key(column), row.insertCell()));
      return row;
    };
    const named = (axis, text) => {
      const heading = node("th", "", text);
      heading.prepend(node("small", "", axis.name), " ");
      return heading;
    };
    const top = table.createTHead().insertRow();
    if (down || several) top.append(node("td", several ? "sweep-corner wide" : "sweep-corner"));
    top.append(...across.labels.map((text) => Object.assign(named(across, text), { scope: "col" })));
    (down?.labels ?? [null]).forEach((text, line) => {
      const body = table.createTBody();
      const point = (column) => (down ? [column, line] : across.name ? [column] : []);
      const heading = down ? named(down, text) : node("th", "", "All prompts");
      if (!several) return addRow(body, heading, (column) => `0:${point(column)}`);
      addRow(body, heading, (column) => `mean:${point(column)}`).className = "sweep-means";
      prompts.forEach(({ text, expected }, index) => {
        const asked = node("th", "sweep-prompt", preview(text));
        if (expected.length) asked.append(node("small", "", `Expected: ${preview(expected.join(" or "))}`));
        addRow(body, asked, (column) => `${index}:${point(column)}`);
      });
    });
    table.style.setProperty("--columns", across.labels.length);
    this.find("grid").replaceChildren(table);
  }

  fill(cell, index, ended) {
    const outcome = cell.error ? "failed" : cell.finish_reason ? "done" : ended ? "skipped" : "waiting";
    if (this.shown[index] === outcome + cell.quality) return;
    this.shown[index] = outcome + cell.quality;
    const opens = outcome === "done" && this.onOpen;
    const box = node(opens ? "button" : "div", "sweep-cell");
    box.dataset.outcome = outcome;
    if (outcome === "done") box.append(...this.contents(cell));
    else box.textContent = cell.error ?? (ended ? "Not run" : "");
    if (opens) box.onclick = () => this.open(box, index);
    this.places.get(`${cell.prompt}:${cell.point}`).replaceChildren(box);
  }

  contents({ text, thumbnails, quality, answer, forward_passes, seconds }) {
    const said = this.onOpen ? preview(text.trim()) : text.trim();
    const result = node("span", "sweep-result", thumbnails.length ? "" : said);
    result.append(...thumbnails.map((src) => Object.assign(new Image(), { src, alt: "Generated picture" })));
    const figures = node("span", "sweep-figures", `${passes(forward_passes)} · ${seconds.toFixed(2)} s`);
    if (answer) figures.append(` · answer ${preview(answer)}`);
    if (quality !== null) {
      const marked = this.state.measure === "expected answers";
      figures.prepend(this.score(quality, marked ? (quality ? "Right" : "Wrong") : percent(quality)));
    }
    return [result, figures];
  }

  score(quality, text) {
    const score = node("b", "sweep-score", text);
    score.style.setProperty("--quality", quality);
    score.title = `Quality: ${this.state.measure}`;
    return score;
  }

  summarise({ point, quality, interval, forward_passes, prompts }) {
    const place = this.places.get(`mean:${point}`);
    if (!place || quality === null) return;
    const figures = node("span", "sweep-figures", `of ${prompts} (${interval.map(percent).join(" to ")}) · ${passes(forward_passes)}`);
    figures.prepend(this.score(quality, percent(quality)));
    place.replaceChildren(figures);
  }

  open(box, index) {
    this.root.querySelector("[aria-current]")?.removeAttribute("aria-current");
    box.setAttribute("aria-current", "true");
    this.onOpen(index);
  }

  /** The server writes the plot with an XML library, so the names in it are text. */
  drawPlot(svg) {
    this.plot = svg;
    this.find("plot").replaceChildren(new DOMParser().parseFromString(svg, "image/svg+xml").documentElement);
  }

  save(name, type, text) {
    const href = URL.createObjectURL(new Blob([text], { type }));
    Object.assign(document.createElement("a"), { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
}
