const REASONS = {
  quota: "to meet the step's quota",
  threshold: "because it passed the threshold",
  entropy_bound: "because it fitted the entropy bound",
  edit: "as an edit of an earlier token",
  next_token: "as the next token",
  opener: "as its block's first token",
  verified: "as a draft that the model confirmed",
  corrected: "in place of a rejected draft",
  forced: "because the answer's format leaves no choice",
  unused: "as a place that its hole does not need",
  step_limit: "because the rule had used up its steps",
};

const visible = (piece) => piece.replaceAll("\n", "↵").replaceAll("\t", "⇥").replace(/^ +| +$/g, (spaces) => "·".repeat(spaces.length));

/** The panel for one cell: how it came, what else the model considered, and a fork from the step on show. */
class Inspector {
  constructor(player) {
    this.player = player;
    this.panel = player.find("inspector");
    this.requests = 0;
    this.close();
    const on = (name, type, action) => player.find(name).addEventListener(type, action);
    on("view", "click", (event) => this.click(event));
    on("close", "click", () => this.close());
    on("count", "input", () => this.highlight());
    on("pin-text", "input", () => (this.pinnedToken = null));
    on("remask", "click", () => this.fork(null));
    on("fork", "submit", (event) => {
      event.preventDefault();
      this.fork(this.pinnedToken ?? player.find("pin-text").value);
    });
  }

  get count() {
    const room = this.view.nodes.length - this.position;
    return Math.min(Math.max(Math.floor(this.player.find("count").value) || 1, 1), room);
  }

  click({ target, shiftKey }) {
    const view = this.player.views.find((each) => each.nodes?.includes(target));
    if (!view || (!shiftKey && !getSelection().isCollapsed)) return;
    const position = view.nodes.indexOf(target);
    if (!shiftKey || view !== this.view) return this.select(view, position);
    getSelection().removeAllRanges();
    this.select(view, Math.min(position, this.position), Math.abs(position - this.position) + 1);
  }

  move(by) {
    const view = this.view ?? this.player.views.at(-1);
    let position = this.view ? this.position + by : 0;
    while (view?.shown?.[position]?.rule === "unused") position += by;
    if (view?.nodes?.[position]) this.select(view, position);
  }

  select(view, position, count = 1) {
    const { player } = this;
    Object.assign(this, { view, position, pinnedToken: null });
    player.find("count").value = count;
    player.find("pin-text").value = "";
    player.find("looks").replaceChildren();
    this.panel.hidden = false;
    this.highlight();
    this.draw();
    view.nodes[position].scrollIntoView({ block: "nearest" });
    const recomputes = player.can("steer") && !view.recording.heading.revising;
    this.answer({ request: ++this.requests, message: recomputes ? "Recomputing its candidates…" : "" });
    player.find("fork").hidden = !recomputes;
    if (recomputes) player.send("inspect", { lane: player.views.indexOf(view), position, request: this.requests });
    else this.showRecorded();
  }

  /** Without the model, there are the candidates that the run kept at each commit. */
  showRecorded(message = "") {
    this.answer({ request: this.requests, looks: this.view.recording.candidates[this.position], message });
  }

  close() {
    this.view = null;
    this.panel.hidden = true;
    this.highlight();
  }

  highlight() {
    for (const node of this.player.root.querySelectorAll(".cell.selected")) node.classList.remove("selected");
    for (const node of this.view?.nodes.slice(this.position, this.position + this.count) ?? []) node.classList.add("selected");
  }

  draw() {
    if (!this.view) return;
    const versions = this.view.recording.versions[this.position];
    const cell = versions.at(-1);
    const since = versions[versions.findLastIndex((each) => each.state === "noise" || each.token !== cell.token) + 1];
    const sure = cell.confidence === null ? "" : `, ${Math.round(cell.confidence * 100)}% confident`;
    let story = `Committed at step ${since?.step}${cell.rule ? ` ${REASONS[cell.rule] ?? `by the rule ${cell.rule}`}` : ""}${sure}.`;
    if (cell.state === "noise") story = "Not committed.";
    else if (cell.rule === "given") story = since.step ? `Given: pinned at step ${since.step}.` : "Given with the canvas.";
    this.player.find("token").textContent = cell.marker ?? (visible(cell.piece) || "▯");
    this.player.find("story").textContent = `Position ${this.position}. ${story}`;
    this.player.find("from").textContent = `Fork from step ${this.view.step}:`;
  }

  answer({ request, looks = [], message = "", failed = false }) {
    if (request !== this.requests) return;
    if (failed && this.view) return this.showRecorded(message);
    const list = this.player.find("looks");
    this.player.find("inspector-note").textContent = message;
    const added = looks.slice(list.children.length);
    for (const [step, candidates] of added) {
      const row = list.appendChild(make("li", ""));
      row.append(make("span", "look-step", `step ${step}`), ...candidates.map((each) => this.candidate(step, each)));
    }
    if (added.length) list.scrollTop = list.scrollHeight;
  }

  candidate(step, [token, piece, probability]) {
    const button = make("button", "candidate");
    Object.assign(button, { type: "button", title: this.player.can("steer") ? `Pin this before step ${step}` : "" });
    button.append(make("span", "", visible(piece)), make("small", "", `${(probability * 100).toFixed(probability < 0.1 ? 1 : 0)}%`));
    button.style.setProperty("--share", `${probability * 100}%`);
    button.addEventListener("click", () => {
      this.player.seekLane(this.view, step - 1);
      this.player.find("pin-text").value = piece;
      this.pinnedToken = token;
    });
    return button;
  }

  fork(pin) {
    const { player, position, view } = this;
    const remask = Array.from({ length: this.count }, (_, i) => position + i);
    player.send("fork", { lane: player.views.indexOf(view), step: view.step, remask, pin: pin === null ? {} : { [position]: pin } });
  }
}
