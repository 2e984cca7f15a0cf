/** Two runs on one timeline. Its frames are ticks, each of which names a step of either run. */
class PairRecording {
  constructor({ labels, marks }) {
    Object.assign(this, { labels, marks, lanes: [], frames: [], byTime: false, heading: { settings: {} } });
  }

  get last() {
    return this.frames.length - 1;
  }

  get finished() {
    return this.lanes.at(-1)?.finished ?? false;
  }

  set finished(value) {
    for (const lane of this.lanes) lane.finished = value;
  }

  get text() {
    return this.lanes.at(-1)?.text ?? "";
  }

  get warnings() {
    return [...new Set(this.lanes.flatMap((lane) => lane.warnings))];
  }

  /** How much of the timeline a run takes up. */
  share(lane) {
    const extent = (run) => (this.byTime ? (run.frames.at(-1)?.elapsed ?? 0) : run.frames.length);
    return extent(lane) / Math.max(...this.lanes.map(extent)) || 0;
  }

  add(frames) {
    this.lanes.at(-1).add(frames);
    this.align();
  }

  align(byTime = this.byTime) {
    const lanes = this.lanes.filter((lane) => lane.frames.length);
    const count = Math.max(0, ...lanes.map((lane) => lane.last)) * (byTime ? 2 : 1);
    const duration = Math.max(0, ...lanes.map((lane) => lane.frames.at(-1).elapsed));
    let steps = lanes.map(() => 0);
    this.byTime = byTime;
    this.frames = Array.from({ length: lanes.length ? count + 1 : 0 }, (_, tick) => {
      const time = tick === count ? duration : (duration * tick) / count;
      steps = lanes.map((lane, i) => {
        let step = byTime ? steps[i] : Math.min(tick, lane.last);
        while (byTime && step < lane.last && lane.frames[step + 1].elapsed <= time) step += 1;
        return step;
      });
      return { steps, elapsed: byTime ? time : Math.max(...lanes.map((lane, i) => lane.frames[steps[i]].elapsed)) };
    });
  }
}

class PairView {
  constructor(container, pair) {
    this.pair = pair;
    this.views = [];
    this.lanes = pair.labels.map((label) => {
      const lane = { node: make("div", "lane"), figures: make("p", "lane-figures", "Waiting its turn"), body: make("div", "lane-body") };
      lane.node.append(make("p", "lane-label", label), lane.figures, lane.body);
      return lane;
    });
    const both = make("div", "lanes");
    both.append(...this.lanes.map((lane) => lane.node));
    container.replaceChildren(both);
  }

  /** The container for the next run. */
  claim({ model, baseline }) {
    const { node, body } = this.lanes[this.views.length];
    node.firstChild.append(make("span", "lane-model", ` · ${model}${baseline ? ", autoregressive" : ""}`));
    return body;
  }

  show(tick, scale) {
    const { steps } = this.pair.frames[tick];
    steps.forEach((step, i) => {
      const frame = this.pair.lanes[i].frames[step];
      const rate = frame.elapsed ? ` · ${this.views[i].rate(frame)} ${this.views[i].rateUnit}` : "";
      this.views[i].show(step, scale);
      this.lanes[i].figures.textContent = `${counted(frame.forward_passes, "pass")} · ${frame.elapsed.toFixed(2)} s${rate}`;
      if (noiseLevel(frame)) this.lanes[i].figures.append(` · ${noiseLevel(frame)}`);
    });
    if (this.pair.marks && steps.length === 2) this.markDifferences();
  }

  markDifferences() {
    const [left, right] = this.views;
    // A pin that makes room moves the given text after it, which is still the same text.
    const isSameGiven = (one, other) => one?.state === "given" && one.token === other?.token;
    let tail = 0;
    while (isSameGiven(left.shown?.at(-1 - tail), right.shown?.at(-1 - tail))) tail += 1;
    for (const [view, other] of [[left, right], [right, left]]) {
      view.shown?.forEach((cell, position) => {
        const theirs = other.shown[position];
        const differs = cell.state !== "noise" && theirs?.state !== "noise" && cell.token !== theirs?.token;
        view.nodes[position].classList.toggle("differs", differs && position < view.shown.length - tail);
      });
    }
  }

  drawMap(canvas, tick, scale, ink) {
    const height = Math.floor(canvas.height / 2) - 2;
    this.pair.frames[tick].steps.forEach((step, i) => {
      const part = Object.assign(make("canvas", ""), { height, width: canvas.width * this.pair.share(this.pair.lanes[i]) });
      if (!part.width || height < 1) return;
      this.views[i].drawMap(part, step, scale, ink);
      canvas.getContext("2d").drawImage(part, 0, i * (height + 4));
    });
  }
}
