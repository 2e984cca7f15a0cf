const ENDINGS = { stop: "Finished", length: "Finished: the canvas is full", cancelled: "Stopped" };

/** Reads a feed of JSON lines and shows any step of it. While it plays a live run, it shows the newest frame. */
class Player {
  constructor(root, onStart = () => {}) {
    this.root = root;
    this.onStart = onStart;
    this.View = root.dataset.kind === "image" ? ImageView : TextView;
    for (const part of root.querySelectorAll(`[data-only]:not([data-only="${root.dataset.kind}"])`)) part.remove();
    this.opening = null;
    this.read = 0;
    this.clear();
    this.listen();
  }

  find(name) {
    return this.root.querySelector(`.${name}`);
  }

  get scale() {
    return SCALES[this.find("colouring")?.value];
  }

  take(feed) {
    if (!feed) return;
    const opening = feed.slice(0, feed.indexOf("\n"));
    if (opening !== this.opening) {
      if (this.recording) this.recording.finished = true;
      [this.opening, this.read] = [opening, 0];
    }
    for (const line of feed.slice(this.read).split("\n")) if (line) this.handle(JSON.parse(line));
    this.read = Math.max(this.read, feed.length);
    this.redraw();
  }

  handle(event) {
    if (event.type === "clear") this.clear();
    else if (event.type === "start") this.start(event);
    else if (event.type === "frames") event.frames.forEach((frame) => this.recording.add(frame));
    else if (event.type === "status") this.say(event.stage, event.message, event.fraction);
    else if (event.type === "done" || event.type === "error") this.finish(event);
  }

  clear() {
    Object.assign(this, { recording: null, view: null, step: 0, mode: "paused" });
    this.find("view").replaceChildren();
    this.say("idle", "");
    this.redraw();
  }

  start(heading) {
    this.recording = new Recording(heading);
    this.view = new this.View(this.find("view"), this.recording, () => this.redraw());
    Object.assign(this, { step: 0, mode: "live", tracking: true });
    this.onStart();
  }

  finish({ type, reason, message }) {
    if (this.recording) this.recording.finished = true;
    if (type === "error") return this.say("error", message);
    const { turns, filling } = this.recording?.heading ?? {};
    const again = turns && !filling ? ". Send a follow-up, or press Generate to run this turn again." : "";
    this.say("done", ENDINGS[reason] + again);
  }

  say(status, message, fraction = null) {
    const bar = this.root.querySelector("progress");
    this.root.dataset.status = status;
    this.find("status").textContent = message;
    bar.hidden = fraction === null;
    bar.value = fraction ?? 0;
  }

  seek(step) {
    if (!this.recording) return;
    this.step = Math.min(Math.max(step, 0), this.recording.last);
    Object.assign(this, { mode: "paused", tracking: true });
    this.redraw();
  }

  toggle() {
    if (!this.recording) return;
    if (this.mode !== "paused") return this.seek(this.step);
    if (this.recording.finished && this.step === this.recording.last) this.step = 0;
    Object.assign(this, { mode: "replay", shownAt: performance.now(), tracking: true });
    this.redraw();
  }

  advance(now) {
    const { frames, last, finished } = this.recording;
    const stepsPerSecond = Number(this.find("speed").value);
    while (this.mode === "replay" && this.step < last) {
      const seconds = stepsPerSecond ? 1 / stepsPerSecond : frames[this.step + 1].elapsed - frames[this.step].elapsed;
      if (now < this.shownAt + seconds * 1000) return;
      this.shownAt += seconds * 1000;
      this.step += 1;
    }
    if (this.mode === "paused") return;
    // A chosen speed holds for a live run too, which then plays from its buffer.
    if (stepsPerSecond && this.step < last) return Object.assign(this, { mode: "replay", shownAt: now });
    this.step = last;
    this.mode = finished ? "paused" : "live";
  }

  redraw() {
    this.request ??= requestAnimationFrame((now) => {
      this.request = null;
      if (this.recording?.frames.length) this.advance(now);
      this.draw();
      if (this.mode === "replay") this.redraw();
    });
  }

  draw() {
    const { recording, step, scale } = this;
    const frame = recording?.frames[step];
    const last = frame ? recording.last : 0;
    const playing = this.mode !== "paused";
    this.root.classList.toggle("playing", playing);
    this.root.classList.toggle("empty", !frame);
    this.find("play").setAttribute("aria-label", playing ? "Pause" : "Play");
    for (const name of ["back", "play", "forward", "timeline"]) this.find(name).disabled = !frame;
    Object.assign(this.find("timeline"), { max: last, value: step });
    this.find("timeline").style.setProperty("--played", last ? step / last : 0);
    this.find("copy").hidden = !recording?.text;
    const warnings = recording?.warnings.join(" ") ?? "";
    if (this.find("warnings").textContent !== warnings) this.find("warnings").textContent = warnings;
    this.find("warnings").hidden = !warnings;
    if (scale) this.drawLegend(scale);
    const labels = {
      counter: `${step} / ${last}`,
      passes: frame?.passes,
      rate: frame?.elapsed ? this.view.rate(frame) : null,
      time: frame?.elapsed.toFixed(2),
      seed: recording?.heading.settings.seed,
    };
    for (const [name, text] of Object.entries(labels)) this.find(name).textContent = text ?? "–";
    const map = this.find("map");
    map.width = Math.round(map.clientWidth * devicePixelRatio);
    map.height = Math.round(map.clientHeight * devicePixelRatio);
    if (!frame) return;
    this.view.drawMap(map, step, scale);
    this.view.show(step, scale);
    if (this.tracking) this.keepInSight(this.view.focus);
  }

  drawLegend({ stops, ends }) {
    this.find("ramp").style.background = `linear-gradient(90deg, ${stops.map((stop) => `rgb(${stop})`)})`;
    [this.find("low").textContent, this.find("high").textContent] = ends;
  }

  keepInSight(node) {
    if (!node || this.view.span[0] === this.view.span[1]) return;
    const scroller = this.find("scroller");
    const offset = node.getBoundingClientRect().top - scroller.getBoundingClientRect().top;
    if (offset < 0 || offset > scroller.clientHeight * 0.75) scroller.scrollTop += offset - scroller.clientHeight * 0.3;
  }

  listen() {
    const on = (name, type, action) => this.find(name)?.addEventListener(type, action, { passive: true });
    on("play", "click", () => this.toggle());
    on("back", "click", () => this.seek(this.step - 1));
    on("forward", "click", () => this.seek(this.step + 1));
    on("timeline", "input", (event) => this.seek(Number(event.target.value)));
    on("timeline", "pointerdown", () => this.seek(this.step));
    on("speed", "change", () => (this.shownAt = performance.now()));
    on("colouring", "change", () => this.redraw());
    on("guesses", "change", (event) => (this.root.dataset.guesses = event.target.checked));
    on("copy", "click", () => this.copyAnswer());
    on("map", "click", ({ offsetX, target }) => this.seek(Math.floor((offsetX / target.clientWidth) * this.recording?.frames.length)));
    for (const type of ["wheel", "touchmove"]) on("scroller", type, () => (this.tracking = false));
    this.root.addEventListener("keydown", (event) => this.press(event));
    new ResizeObserver(() => this.redraw()).observe(this.find("map"));
  }

  press(event) {
    const actions = {
      " ": () => this.toggle(),
      ArrowLeft: () => this.seek(this.step - 1),
      ArrowRight: () => this.seek(this.step + 1),
      Home: () => this.seek(0),
      End: () => this.seek(Infinity),
    };
    const ownsKey = event.target.matches(event.key === " " ? "button, select, [type=checkbox]" : "select");
    if (ownsKey || event.altKey || event.ctrlKey || event.metaKey || !actions[event.key]) return;
    event.preventDefault();
    actions[event.key]();
  }

  async copyAnswer() {
    const button = this.find("copy");
    try {
      await navigator.clipboard.writeText(this.recording.text);
      button.textContent = "Copied";
    } catch {
      // Browsers offer the clipboard only on https and localhost.
      getSelection().selectAllChildren(this.view.canvas);
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy answer"), 1500);
  }
}
