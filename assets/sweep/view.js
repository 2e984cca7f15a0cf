const LONGEST_PREVIEW = 280;

function node(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

const percent = (share) => `${Math.round(share * 100)}%`;
const passes = (count) => `${Number(count.toFixed(1))} ${count === 1 ? "pass" : "passes"}`;
const preview = (text) => (text.length > LONGEST_PREVIEW ? `${text.slice(0, LONGEST_PREVIEW).toWellFormed()}…` : text);

const combinations = (axes) => axes.reduce((all, axis) => all.flatMap((one) => axis.labels.map((_, at) => [...one, [axis, at]])), [[]]);

/** The verdict on two points, and the prompts on which they disagree. */
class PairsView {
  constructor(root, onCompare) {
    Object.assign(this, { root, onCompare, menu: root.querySelector("select") });
    this.menu.onchange = () => this.fill();
  }

  show(state) {
    this.state = state;
    this.root.hidden = !state.pairs?.length;
    if (this.root.hidden || this.pairs === state.pairs) return;
    this.pairs = state.pairs;
    this.menu.replaceChildren(...state.pairs.map(({ a, b }) => new Option(`${a} against ${b}`)));
    this.fill();
  }

  fill() {
    const { a, b, verdict, disagreements } = this.pairs[this.menu.selectedIndex];
    this.root.querySelector("p").textContent = verdict;
    this.root.querySelector("details").hidden = !disagreements.length;
    const count = disagreements.length;
    this.root.querySelector("summary").textContent = `They disagree on ${count} ${count === 1 ? "prompt" : "prompts"}`;
    this.root.querySelector("ul").replaceChildren(...disagreements.map((cells) => this.disagreement(cells, [a, b])));
  }

  disagreement(indexes, names) {
    const cells = indexes.map((index) => this.state.cells[index]);
    const { text, expected } = this.state.prompts[cells[0].prompt];
    const asked = node("div", "sweep-asked", preview(text));
    if (expected.length) asked.append(node("small", "", `Expected: ${preview(expected.join(" or "))}`));
    const item = node("li", "");
    item.append(asked);
    cells.forEach((cell, side) => {
      const answer = node("div", "sweep-side");
      const seed = "seed" in cell.values ? `, seed ${cell.values.seed}` : "";
      const heading = node("small", "", names[side] + seed);
      heading.prepend(cellScore(cell.quality, this.state.measure));
      answer.append(heading, node("span", "sweep-result", preview(cell.text.trim())));
      item.append(answer);
    });
    if (this.onCompare) item.append(Object.assign(node("button", "", "Open in Compare"), { onclick: () => this.onCompare(indexes, names) }));
    return item;
  }
}

function score(quality, measure, text = percent(quality)) {
  const mark = node("b", "sweep-score", text);
  mark.style.setProperty("--quality", quality);
  mark.title = `Quality: ${measure}`;
  return mark;
}

const cellScore = (quality, measure) => score(quality, measure, measure === "expected answers" ? ["Wrong", "Right"][quality] : undefined);

/** Shows a sweep's grid and plot. The first axis runs across; the others, the prompts and the seeds run down. */
class SweepView {
  constructor(root, { onOpen = null, onCompare = null } = {}) {
    Object.assign(this, { root, onOpen, layout: null });
    this.pairs = new PairsView(this.find("pairs"), onCompare);
    this.find("csv").onclick = () => this.save("sweep.csv", "text/csv", `\ufeff${this.state.csv}`);
    this.find("svg").onclick = () => this.save("sweep.svg", "image/svg+xml", this.state.plot);
    this.find("png").onclick = () => this.savePng();
  }

  /** The grid's SVG, at the size of the pictures in it. */
  async savePng() {
    const svg = new DOMParser().parseFromString(this.state.plot, "image/svg+xml").documentElement;
    const { width, height } = svg.viewBox.baseVal;
    const scale = Math.min(4 / 3, 16000 / Math.max(width, height)); // browsers limit a canvas's sides
    const canvas = Object.assign(document.createElement("canvas"), { width: width * scale, height: height * scale });
    for (const side of ["width", "height"]) svg.setAttribute(side, canvas[side]);
    const image = Object.assign(new Image(), { src: `data:image/svg+xml,${encodeURIComponent(new XMLSerializer().serializeToString(svg))}` });
    await image.decode();
    canvas.getContext("2d").drawImage(image, 0, 0);
    canvas.toBlob((blob) => this.save("sweep.png", "image/png", blob));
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
    Object.assign(this.find("svg"), { hidden: !state.plot, textContent: state.measure ? "Save plot" : "Save grid" });
    this.find("png").hidden = !state.plot || Boolean(state.measure);
    this.pairs.show(state);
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
    const best = ended && state.points.length > 1 ? state.best?.point : null;
    for (const { place, point } of this.places.values()) {
      place.classList.toggle("sweep-best", Boolean(best?.every((at, axis) => at === null || at === point[axis])));
    }
    if (state.measure && this.plot !== state.plot) this.drawPlot(state.plot);
  }

  /** A point has null on the axis of its repeats. */
  layOut({ id = "", kind, measure, axes, points, prompts }) {
    Object.assign(this, { layout: id, places: new Map(), shown: [] });
    const seeds = axes[points[0].point.indexOf(null)];
    const [across = { name: "", labels: ["Result"] }, ...others] = [...axes.filter((axis) => axis !== seeds), seeds].filter(Boolean);
    const repeats = combinations(others.filter((axis) => axis === seeds));
    const several = prompts.length > 1;
    const headed = several || others.length > 0;
    const pooled = measure && (several || seeds);
    const table = node("table", kind);
    const named = (chosen, fallback = "") => {
      const heading = node("th", "", chosen.length ? "" : fallback);
      for (const [axis, at] of chosen) {
        heading.append(...(axis.notes ? [] : [node("small", "", axis.name), " "]), axis.labels[at], " ");
        if (axis.notes) heading.append(node("small", "sweep-note", axis.notes[at]));
      }
      return heading;
    };
    const addRow = (section, heading, prefix, chosen) => {
      const row = section.insertRow();
      if (headed) row.append(Object.assign(heading, { scope: "row" }));
      const spans = prefix === "mean" && across === seeds;
      for (const column of spans ? [null] : across.labels.keys()) {
        const at = new Map([...chosen, [across, column]]);
        const point = axes.map((axis) => at.get(axis) ?? null);
        const place = Object.assign(row.insertCell(), { colSpan: spans ? across.labels.length : 1 });
        this.places.set(`${prefix}:${point}`, { place, point });
      }
      return row;
    };
    const top = table.createTHead().insertRow();
    if (headed) top.append(node("td", several ? "sweep-corner wide" : "sweep-corner"));
    top.append(...across.labels.map((_, at) => Object.assign(named([[across, at]]), { scope: "col" })));
    for (const group of combinations(others.filter((axis) => axis !== seeds))) {
      const body = table.createTBody();
      if (pooled) addRow(body, named(group, several ? "All prompts" : "All seeds"), "mean", group).className = "sweep-means";
      prompts.forEach(({ text, expected }, index) => {
        for (const seed of repeats) {
          const heading = named(pooled ? seed : [...group, ...seed]);
          if (several && seed === repeats[0]) {
            const asked = node("div", "sweep-prompt", preview(text));
            if (expected.length) asked.append(node("small", "", `Expected: ${preview(expected.join(" or "))}`));
            heading.prepend(asked);
          }
          addRow(body, heading, index, [...group, ...seed]);
        }
      });
    }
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
    this.places.get(`${cell.prompt}:${cell.point}`).place.replaceChildren(box);
  }

  contents({ text, thumbnails, quality, answer, forward_passes, seconds }) {
    const said = this.onOpen ? preview(text.trim()) : text.trim();
    const result = node("span", "sweep-result", thumbnails.length ? "" : said);
    result.append(...thumbnails.map((src) => Object.assign(new Image(), { src, alt: "Generated picture" })));
    const figures = node("span", "sweep-figures", `${passes(forward_passes)} · ${seconds.toFixed(2)} s`);
    if (answer && answer !== text.trim()) figures.append(` · answer ${preview(answer)}`);
    if (quality !== null) figures.prepend(cellScore(quality, this.state.measure));
    return [result, figures];
  }

  summarise({ point, quality, interval, forward_passes, prompts, runs }) {
    const { place } = this.places.get(`mean:${point}`) ?? {};
    if (!place || quality === null) return;
    const count = runs > prompts ? `${runs} runs` : prompts;
    const figures = node("span", "sweep-figures", `of ${count} (${interval.map(percent).join(" to ")}) · ${passes(forward_passes)}`);
    figures.prepend(score(quality, this.state.measure));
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
