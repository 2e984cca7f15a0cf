function make(tag, className, text = "") {
  const node = document.createElement(tag);
  node.className = className;
  node.textContent = text;
  return node;
}

const plural = (count, noun) => (count === 1 ? noun : noun + (noun.endsWith("s") ? "es" : "s"));
const counted = (count, noun) => `${count} ${plural(count, noun)}`;

/** The conversation and the canvas. Text reaches the page through textContent and attributes only. */
class TextView {
  rateUnit = "tokens/s";

  constructor(container, recording) {
    const { turns, prompt, chats, filling } = recording.heading;
    this.recording = recording;
    this.canvas = make("div", "canvas");
    this.block = make("span", "active-block");
    this.boxes = make("div", "outline");
    this.nodes = [];
    this.shown = [];
    this.span = [0, 0];
    this.step = 0;

    // A chat has turns; a model that continues text has one passage for each prompt.
    const turn = (asked, answer) => {
      const node = make("div", chats || filling ? "turn" : "turn passage");
      if (asked) node.append(make("div", "asked", asked));
      node.append(answer);
      for (const part of [node, ...node.children]) part.dir = "auto";
      return node;
    };
    const earlier = turns.map(([asked, text]) => turn(asked, make("div", "answered", text)));
    container.replaceChildren(...earlier, turn(prompt, this.canvas), this.boxes);
  }

  /** The part to keep in sight. */
  get focus() {
    return this.nodes[this.span[0]];
  }

  takeReading(nodes) {
    if (!nodes.length) return;
    this.reading = Object.assign(make("div", "reading"), { dir: "auto" });
    this.reading.append(...readingNodes(nodes));
  }

  showReading(shown) {
    if (!this.reading) return;
    this.canvas.hidden = shown;
    if (!shown) this.reading.remove();
    else if (!this.reading.isConnected) this.canvas.after(this.reading);
  }

  rate(frame) {
    return (frame.completion_tokens / frame.elapsed).toFixed(1);
  }

  drawMap(canvas, step, scale, ink) {
    drawStepMap(canvas, this.recording, step, scale, ink);
  }

  show(step, scale) {
    const { recording } = this;
    const frame = recording.frames[step];
    const palette = scale === SCALES.order ? recording.horizon : 0;
    const repaint = palette !== this.palette;
    const flash = step > this.step && !matchMedia("(prefers-reduced-motion: reduce)").matches;
    for (let position = 0; position < recording.versions.length; position++) {
      const node = (this.nodes[position] ??= this.canvas.appendChild(make("span", "cell")));
      const cell = recording.cellAt(position, step);
      if (cell !== this.shown[position] || repaint) this.paint(node, cell, scale);
      node.toggleAttribute("data-rejected", cell.rejected === step);
      const landed = ["final", "draft"].includes(cell.state) ? cell.step : cell.rejected;
      if (flash && landed > Math.max(this.step, step - 8)) {
        const backgroundColor = cell.state === "noise" ? "rgb(213 94 0 / 0.7)" : "rgb(129 140 248 / 0.9)";
        node.animate([{ backgroundColor, offset: 0 }], { duration: 550, easing: "ease-out" });
      }
      node.hidden = cell.step > step; // some engines add cells as they go
      node.classList.toggle("past-end", frame.end !== null && position >= frame.end);
      this.shown[position] = cell;
    }
    this.outline(recording.finished && step === recording.last ? [0, 0] : frame.span);
    this.palette = palette;
    this.step = step;
  }

  paint(node, cell, scale) {
    const coloured = cell.state === "final" || cell.state === "draft";
    const percent = `${Math.round(cell.confidence * 100)}%`;
    node.dataset.state = cell.state;
    node.dataset.rule = cell.rule ?? "";
    node.textContent = cell.piece;
    node.toggleAttribute("data-break", /^\s*\n\s*$/.test(cell.piece));
    node.dataset.guess = (cell.guess ?? "").replaceAll("\n", "↵").trim();
    node.toggleAttribute("data-marker", cell.marker !== null);
    node.style.setProperty("--tint", coloured ? tint(scale, cell, this.recording) : "");
    node.style.setProperty("--sure", cell.confidence ?? 0);
    if (coloured) node.title = [cell.marker, cell.confidence !== null && `${percent} confident`, `step ${cell.step}`, cell.rule].filter(Boolean).join(" · ");
    else node.title = cell.guess ? `Guess: ${cell.guess.trim()} (about ${percent})` : "";
  }

  outline(span) {
    const [start, stop] = span.map((edge) => Math.min(Math.max(edge, 0), this.nodes.length));
    if (start !== this.span[0] || stop !== this.span[1]) {
      this.block.replaceWith(...this.block.childNodes);
      this.span = [start, stop];
      if (start < stop) this.nodes[start].before(this.block);
      this.block.append(...this.nodes.slice(start, stop));
    }
    // One box for each line. A border on the block itself would also ring a lone space at a line's end.
    const origin = this.boxes.parentNode.getBoundingClientRect();
    const lines = [...this.block.getClientRects()].filter((line) => line.width > 10);
    this.boxes.replaceChildren(
      ...lines.map(({ left, top, width, height }) => {
        const box = make("i", "");
        box.style.cssText = `left: ${left - origin.left - 1}px; top: ${top - origin.top - 3}px; width: ${width + 2}px; height: ${height + 6}px`;
        return box;
      }),
    );
  }
}
