/** Reads a feed of JSON lines and shows any step of it. While it plays a live run, it shows the newest frame. */
class Player {
  constructor(root, send = () => {}) {
    this.root = root;
    this.send = send; // tells the server, where there is one
    this.View = root.dataset.kind === "image" ? ImageView : TextView;
    for (const part of root.querySelectorAll(`[data-only]:not([data-only="${root.dataset.kind}"])`)) part.remove();
    this.opening = null;
    this.read = 0;
    this.inspector = new Inspector(this);
    this.steering = this.find("steering") && new Steering(this);
    this.clear();
    this.listen();
  }

  find(name) {
    return this.root.querySelector(`.${name}`);
  }

  can(tool) {
    return this.root.dataset.tools.split(" ").includes(tool);
  }

  get views() {
    return this.view?.views ?? (this.view ? [this.view] : []);
  }

  /** Of two runs side by side, the one that is saved and steered. */
  get lane() {
    return Math.min(this.find("saved-lane").value === "0" ? 0 : 1, this.views.length - 1);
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
    const actions = {
      open: () => Object.assign(this, { source: event.source, pairing: false }),
      clear: () => this.clear(),
      pair: () => this.pair(event),
      start: () => this.start(event),
      frames: () => this.recording.add(event.frames),
      reading: () => this.views.at(-1).takeReading?.(event.nodes),
      warning: () => this.views.at(-1)?.recording.warnings.push(event.message),
      status: () => this.say(event.stage, event.message, event.fraction),
      play: () => this.play(event.message),
      advice: () => this.advise(event),
      done: () => this.finish("done", event.message),
      error: () => this.finish("error", event.message),
    };
    actions[event.type]();
    this.redraw();
  }

  show(recording, view) {
    Object.assign(this, { recording, view, step: 0, mode: recording ? "live" : "paused", tracking: true });
    this.root.dataset.source = this.source ?? "live";
    Object.assign(this.root.dataset, { run: "", mode: "" });
    this.root.classList.toggle("paired", recording instanceof PairRecording);
    this.find("advice").hidden = true;
    this.inspector.close();
  }

  clear() {
    this.show(null, null);
    this.find("view").replaceChildren();
    this.say("idle", "");
    this.redraw();
  }

  pair(event) {
    const pair = new PairRecording(event);
    pair.align(this.find("alignment").value === "time");
    this.show(pair, new PairView(this.find("view"), pair));
    this.pairing = true;
    this.find("saved-lane").replaceChildren(...event.labels.map((label, lane) => new Option(label, lane, false, lane === 1)), new Option("Both", "both"));
  }

  start(heading) {
    const recording = new Recording(heading);
    const View = heading.sudoku ? SudokuView : this.View;
    const view = new View(this.pairing ? this.view.claim(heading) : this.find("view"), recording, () => this.redraw());
    if (this.pairing) {
      this.recording.finished = true;
      this.recording.lanes.push(recording);
      this.view.views.push(view);
    } else this.show(recording, view);
    this.root.dataset.run = heading.run ?? "";
    this.root.dataset.mode = heading.revising ? "revise" : heading.filling || heading.sudoku ? "fill" : "chat";
    if (heading.reading) view.takeReading?.(heading.reading); // an exported page has it in its heading
    if (this.source !== "live") return;
    this.send("begun");
    // On a phone, a starting picture or the keyboard's scrolling may have pushed the pictures off the screen.
    if (this.steering) this.find("stage").scrollIntoView({ block: "nearest" });
  }

  play(label) {
    this.finish("recording", label);
    Object.assign(this, { step: 0, mode: "replay", shownAt: performance.now() });
  }

  advise({ message, action }) {
    const advice = this.find("advice");
    [advice.firstElementChild.textContent, advice.lastElementChild.textContent] = [message, action];
    advice.hidden = false;
  }

  finish(status, message) {
    if (this.recording) this.recording.finished = true;
    this.say(status, message);
  }

  cutOff() {
    if (["idle", "done", "error", "recording"].includes(this.root.dataset.status)) return;
    this.finish("error", "The run broke off with the connection.");
    this.redraw();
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

  seekLane(view, step) {
    const lane = this.views.indexOf(view);
    this.seek(this.view === view ? step : this.recording.frames.findLastIndex(({ steps }) => steps[lane] <= step));
  }

  toggle() {
    if (!this.recording) return;
    if (this.mode !== "paused") return this.seek(this.step);
    if (this.recording.finished && this.step === this.recording.last) this.step = 0;
    // In real time, a replay would stay behind a live run for good.
    const catchesUp = !this.recording.finished && !Number(this.find("speed").value);
    Object.assign(this, { mode: catchesUp ? "live" : "replay", shownAt: performance.now(), tracking: true });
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
    const readable = Boolean(frame) && step === last && this.views.some((view) => view.reading);
    this.find("read").hidden = !readable;
    for (const view of this.views) view.showReading?.(readable && this.find("read").ariaPressed === "true");
    const warnings = recording?.warnings.join(" ") ?? "";
    if (this.find("warnings").textContent !== warnings) this.find("warnings").textContent = warnings;
    this.find("warnings").hidden = !warnings;
    if (scale) this.drawLegend(scale);
    const labels = {
      counter: frame && recording.byTime ? `${frame.elapsed.toFixed(2)} s` : `${step} / ${last}`,
      passes: frame?.forward_passes,
      "passes-unit": plural(frame?.forward_passes, "pass"),
      rate: frame?.elapsed ? this.view.rate?.(frame) : null,
      time: frame?.elapsed.toFixed(2),
      seed: recording?.heading.settings.seed,
    };
    for (const [name, text] of Object.entries(labels)) this.find(name).textContent = text ?? "–";
    if (this.steering) this.drawForPictures(frame);
    const map = this.find("map");
    map.width = Math.round(map.clientWidth * devicePixelRatio);
    map.height = Math.round(map.clientHeight * devicePixelRatio);
    if (!frame) return;
    this.view.drawMap(map, step, scale, getComputedStyle(map).color);
    this.view.show(step, scale);
    this.inspector.draw();
    if (this.tracking) this.keepInSight(this.view.focus);
  }

  drawForPictures(frame) {
    const noise = noiseLevel(frame);
    this.find("noise").textContent = noise;
    this.find("timeline").ariaValueText = noise ? `Step ${this.step}, ${noise}` : null;
    this.steering.draw();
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
    on("saved-lane", "change", () => this.redraw());
    on("colouring", "change", () => this.redraw());
    on("guesses", "change", (event) => (this.root.dataset.guesses = event.target.checked));
    on("alignment", "change", ({ target }) => {
      this.recording.align(target.value === "time");
      this.seek(Infinity);
    });
    on("apply", "click", () => this.send("advised"));
    on("saves", "click", ({ target }) => {
      const isBoth = this.views.length > 1 && this.find("saved-lane").value === "both";
      if (target.matches("button")) this.send("save", { format: target.value, lane: isBoth ? "both" : this.lane });
    });
    on("read", "click", ({ target }) => {
      target.ariaPressed = target.ariaPressed !== "true";
      this.inspector.close();
      this.redraw();
    });
    on("open", "click", () => this.find("file").click());
    on("file", "change", ({ target }) => {
      document.dispatchEvent(new CustomEvent("playground-file", { detail: target.files[0] }));
      target.value = "";
    });
    on("copy", "click", () => this.copyAnswer());
    on("map", "click", ({ offsetX, target }) => {
      this.seek(Math.floor((offsetX / target.clientWidth) * this.recording?.frames.length));
      this.find("timeline").focus({ preventScroll: true });
    });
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
      "]": () => this.inspector.move(1),
      "[": () => this.inspector.move(-1),
      Escape: () => this.inspector.close(),
    };
    const typists = `select, .fork input, .steering *${event.key === " " ? ", button, [type=checkbox]" : ""}`;
    const ownsKey = event.key !== "Escape" && event.target.matches(typists);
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
      getSelection().selectAllChildren(this.views.at(-1).canvas);
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy answer"), 1500);
  }
}
