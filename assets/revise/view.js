// Gradio learns the events' names by finding them in quotes: "asked", "rewritten".
// Places in the text count whole characters, as Python does.
const root = element.querySelector(".reviser");
const find = (name) => root.querySelector(`.revise-${name}`);
const box = () => document.querySelector("#text-prompt textarea");
const letters = (text) => Array.from(text);
const WELCOME = "Paste a text above and press Review. Each word is tinted by how much it surprises the model.";
const TOOLS = {
  review: { busy: "Reading", done: "Click a word for suggestions, or select a phrase.", key: ["expected", "surprising"], top: 12 },
  alternatives: { busy: "Looking for alternatives", done: "Click one to take it." },
  influence: { busy: "Masking each earlier word in turn", done: "The tinted words led to the selected ones.", key: ["no effect", "decisive"] },
  explain: { busy: "Masking each word of the prompt in turn", done: "The answer depends on the tinted words.", key: ["no effect", "decisive"] },
  rewrite: { busy: "Rewriting" },
};
const earlier = []; // for Undo
const locks = new Set();
let [request, asked, shownText, reviewed, chosen] = [0, {}, null, [], null];

function node(tag, className, textContent) {
  return Object.assign(document.createElement(tag), { className, textContent });
}

function say(message, tone = "") {
  find("status").textContent = message;
  root.dataset.tone = tone;
}

function ask(tool, more = {}) {
  asked = { tool, text: box().value, ...more, request: ++request };
  say(`${TOOLS[tool].busy}…`, "busy");
  trigger(tool === "rewrite" ? "rewritten" : "asked", asked);
}

function review() {
  [shownText, reviewed] = [box().value, []];
  choose(null);
  paint([]);
  if (shownText.trim()) return ask("review");
  request += 1;
  say(WELCOME);
}

function write(text) {
  box().value = text;
  box().dispatchEvent(new Event("input", { bubbles: true }));
}

function change(text) {
  earlier.push(box().value);
  write(text);
}

function isLocked(all, { start, end }) {
  const text = all.join("").toLowerCase();
  const [from, to] = [start, end].map((at) => all.slice(0, at).join("").length);
  return [...locks].some((phrase) => {
    const at = text.indexOf(phrase, to - phrase.length);
    return at >= 0 && at <= from;
  });
}

/** `words` get a tint each. The text between them stays plain. */
function paint(words, { key, top } = {}, text = shownText) {
  const [all, nodes] = [letters(text), []];
  const measure = (word) => word.surprise ?? word.effect;
  const most = top ?? Math.max(1, ...words.map(measure));
  let at = 0;
  for (const word of words.toSorted((one, other) => one.start - other.start)) {
    const span = node("span", "word", word.text);
    span.style.setProperty("--share", Math.min(Math.max(measure(word) / most, 0), 1) ** (top ? 2 : 1));
    span.title = `${measure(word).toFixed(1)} nats`;
    if (word.suggestions) Object.assign(span, { word, tabIndex: 0, role: "button" });
    if (locks.size) span.classList.toggle("locked", isLocked(all, word));
    span.classList.toggle("chosen", Boolean(chosen) && word.start < chosen.end && word.end > chosen.start);
    nodes.push(all.slice(at, word.start).join(""), span);
    at = word.end;
  }
  show([...nodes, all.slice(at).join("")], words.length && key);
}

function show(nodes, key) {
  const focused = document.activeElement.word?.start;
  find("text").replaceChildren(...nodes);
  if (focused !== undefined) nodes.find((each) => each.word?.start === focused)?.focus();
  find("key").hidden = !key;
  if (key) [find("key").firstChild.textContent, find("key").lastChild.textContent] = key;
  refresh();
}

function refresh() {
  const stale = shownText !== box().value;
  root.classList.toggle("stale", stale && asked.tool !== "explain");
  if (stale) find("choice").hidden = true;
  find("undo").disabled = !earlier.length;
  find("rewrite").disabled = !box().value.trim();
  find("explain").hidden = document.querySelector("#text-player .player")?.dataset.mode !== "chat";
  root.querySelector("output").textContent = `${Math.round(find("strength").value * 100)}% of the text, the most surprising first`;
}

function choose(range, offers = []) {
  chosen = range && { ...range, text: letters(shownText).slice(range.start, range.end).join("") };
  find("choice").hidden = !chosen;
  if (!chosen) return;
  offer(offers);
  find("lock").textContent = locks.has(chosen.text.toLowerCase()) ? "Unlock" : "Lock";
  find("influence").disabled = !letters(shownText).slice(0, range.start).join("").trim();
  paint(reviewed, TOOLS.review);
}

function offer(offers) {
  const { start, end, text } = chosen;
  const buttons = offers.map(([other, share]) => {
    const button = node("button", "suggestion", other);
    if (share !== undefined) button.append(node("small", "", `${(share * 100).toFixed(share < 0.1 ? 1 : 0)}%`));
    button.onclick = () => {
      change(letters(shownText).toSpliced(start, end - start, other).join(""));
      review();
    };
    return button;
  });
  find("offers").replaceChildren(node("b", "", text), ...buttons);
}

/** The selection, widened to whole words. */
function selectedRange() {
  const selection = getSelection();
  if (selection.isCollapsed) return null;
  const range = selection.getRangeAt(0);
  const overlaps = (span) => {
    const common = document.createRange();
    common.selectNodeContents(span);
    if (range.compareBoundaryPoints(Range.START_TO_START, common) > 0) common.setStart(range.startContainer, range.startOffset);
    if (range.compareBoundaryPoints(Range.END_TO_END, common) < 0) common.setEnd(range.endContainer, range.endOffset);
    return common.toString();
  };
  const words = [...find("text").children].filter((span) => span.word && range.intersectsNode(span) && overlaps(span));
  return words.length ? { start: words[0].word.start, end: words.at(-1).word.end } : null;
}

function pick({ target, shiftKey }) {
  if (shownText !== box().value) return;
  const { word } = target;
  const widened = shiftKey && word && chosen && { start: Math.min(word.start, chosen.start), end: Math.max(word.end, chosen.end) };
  const range = widened || selectedRange() || word;
  if (!range) return asked.tool === "rewrite" ? review() : choose(null) ?? paint(reviewed, TOOLS.review);
  choose(range, reviewed.find(({ start, end }) => start === range.start && end === range.end)?.suggestions);
}

function showRewrite({ differences }) {
  if (box().value !== asked.text) return say("The text was edited meanwhile, so the rewrite is only shown below.");
  const changed = differences.filter(([before, after]) => before !== after).length;
  [shownText, reviewed] = [differences.map(([, after]) => after).join(""), []];
  if (changed) change(shownText);
  choose(null);
  show(differences.flatMap(([before, after]) => (before === after ? [after] : [node("del", "", before), node("ins", "", after)])));
  say(changed ? `${changed} ${changed === 1 ? "change" : "changes"}. Undo takes them back.` : "The model wrote the same words again.");
}

function take() {
  const { request: answered, found: lines = "", passes, waiting, ended, error, prompt, answer, differences } = props.value ?? {};
  if (answered !== request) return;
  if (error) return say(error, "error");
  if (differences) return showRewrite(props.value);
  const tool = TOOLS[asked.tool];
  const found = lines.split("\n").slice(0, -1).map((line) => JSON.parse(line));
  if (ended) say(ended === "done" ? tool.done : "Stopped.");
  else say(waiting ?? `${tool.busy}… ${passes} ${passes === 1 ? "pass" : "passes"}`, "busy");
  if (asked.tool === "review") paint((reviewed = found), tool);
  if (asked.tool === "influence") paint([...found, ...reviewed.filter(({ start }) => start >= asked.start).map((word) => ({ ...word, surprise: 0 }))], tool);
  if (asked.tool === "explain") paint(found, tool, `${prompt}\n\u2192 ${answer}`);
  if (asked.tool === "alternatives" && ended === "done" && chosen?.start === asked.start && chosen.end === asked.end) {
    offer(found.map(({ text }) => [text]));
    if (!found.length) say("The model found nothing else that fits here.");
  }
}

find("text").onmouseup = pick;
find("text").ontouchend = () => setTimeout(() => selectedRange() && pick({ target: {} }), 300);
find("text").onkeydown = (event) => {
  if (!["Enter", " "].includes(event.key)) return;
  event.preventDefault();
  pick(event);
};
find("alternatives").onclick = () => ask("alternatives", { start: chosen.start, end: chosen.end });
find("influence").onclick = () => ask("influence", { start: chosen.start, end: chosen.end });
find("lock").onclick = () => {
  const phrase = chosen.text.toLowerCase();
  locks.delete(phrase) || locks.add(phrase);
  find("lock").textContent = locks.has(phrase) ? "Unlock" : "Lock";
  paint(reviewed, TOOLS.review);
};
find("explain").onclick = () => {
  choose((shownText = null));
  ask("explain");
};
find("rewrite").onclick = () => ask("rewrite", { strength: Number(find("strength").value), lock: [...locks] });
find("undo").onclick = () => {
  write(earlier.pop());
  review();
};
find("strength").oninput = refresh;
document.addEventListener("input", ({ target }) => target === box() && refresh());
document.addEventListener("playground-review", review);
document.addEventListener("playground-revising", ({ detail: revising }) => {
  root.hidden = !revising;
  if (shownText === null && !asked.tool) say(WELCOME);
  refresh();
});
watch("value", take);
