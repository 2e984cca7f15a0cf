// Gradio learns the events' names by finding them in quotes:
// "listed", "starred", "deleted", "restored", "exported", "opened", "swept", "compared".
const PAGE = 50;
const FORMATS = { text: ["json", "html", "gif", "svg", "png"], image: ["png", "json", "html", "gif", "svg"], sweep: ["csv"] };
const find = (name) => element.querySelector(`.history-${name}`);
const picked = new Map(); // id to kind, in the order of picking
const deleted = new Map(); // id to entry and height. Its row stays, so that no other slides under the pointer
let [count, request, typing] = [PAGE, 0, null];

function ask(event = "listed", more = {}) {
  trigger(event, { words: find("words").value, starredOnly: find("starred").checked, count, request: ++request, ...more });
}

function when(seconds) {
  const date = new Date(seconds * 1000);
  const today = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], today ? { timeStyle: "short" } : { dateStyle: "medium", timeStyle: "short" });
}

/** A picture for a picture, and the first words as tokens for a text. */
function thumbnail({ kind, thumbnail: src, answer }) {
  if (src) return [Object.assign(new Image(), { src, alt: "" })];
  const marks = kind === "sweep" ? Array(9).fill("") : answer.trim().split(/\s+/).slice(0, 12);
  return marks.map((textContent) => Object.assign(document.createElement("i"), { textContent }));
}

function row(entry) {
  const { id, kind } = entry;
  const item = find("entry").content.firstElementChild.cloneNode(true);
  const part = (name) => item.querySelector(`.entry-${name}`);
  item.dataset.kind = kind;
  part("thumbnail").append(...thumbnail(entry));
  part("title").textContent = entry.title || (kind === "image" ? "A picture without a prompt" : "No prompt");
  part("answer").textContent = entry.answer;
  part("details").textContent = [when(entry.created), entry.model, entry.details].filter(Boolean).join(" · ");
  part("differences").textContent = entry.differences ?? "";
  part("open").onclick = () => trigger(kind === "sweep" ? "swept" : "opened", { id });

  if (entry.fork_step !== null) {
    const kept = entry.parent_answer !== null;
    const parent = kept ? `“${entry.parent_answer.trim()}”` : "a run that is not in the history";
    Object.assign(part("parent"), { hidden: false, disabled: !kept, textContent: `Fork from step ${entry.fork_step} of ${parent}` });
    part("parent").onclick = () => trigger("opened", { id: entry.parent });
  }
  part("star").setAttribute("aria-pressed", Boolean(entry.starred));
  part("star").onclick = () => ask("starred", { id, on: !entry.starred });
  part("pick").checked = picked.has(id);
  part("pick").parentNode.hidden = kind === "sweep";
  part("pick").onchange = ({ target }) => {
    target.checked ? picked.set(id, kind) : picked.delete(id);
    showPicks();
  };
  part("export").append(...FORMATS[kind].map((format) => new Option(format.toUpperCase(), format)));
  part("export").onchange = ({ target }) => {
    trigger("exported", { id, format: target.value });
    target.value = "";
  };
  part("delete").onclick = ({ detail: clicks }) => {
    if (clicks > 1) return;
    picked.delete(id);
    deleted.set(id, { ...entry, height: item.offsetHeight });
    const undo = deletedRow(deleted.get(id));
    item.replaceWith(undo);
    undo.querySelector("button").focus({ preventScroll: true });
    ask("deleted", { id });
  };
  return item;
}

function deletedRow({ id, title, height }) {
  const item = find("deleted").content.firstElementChild.cloneNode(true);
  item.style.minHeight = `${height}px`;
  item.querySelector("span").textContent = title ? `Deleted “${title}”` : "Deleted";
  item.querySelector("button").onclick = ({ detail: clicks }) => {
    if (clicks > 1) return;
    deleted.delete(id);
    ask("restored", { id });
  };
  return item;
}

function showPicks() {
  const oneKind = new Set(picked.values()).size === 1;
  find("compare").disabled = picked.size !== 2 || !oneKind;
  find("compare").textContent = picked.size === 2 && !oneKind ? "Pick two of one kind" : `Compare two${picked.size ? ` (${picked.size} picked)` : ""}`;
}

function show() {
  const { entries = [], more = false, error = "", notice = "", request: answered } = props.value ?? {};
  if (answered !== request) return;
  const filtered = find("words").value.trim() || find("starred").checked;
  const none = filtered ? "Nothing matches." : "Every run that you make on this page is kept here.";
  find("note").textContent = error || notice || (entries.length || deleted.size ? "" : none);
  find("note").classList.toggle("failed", Boolean(error || notice));
  if (error) return;
  const kept = entries.filter(({ id }) => !deleted.has(id));
  const rows = [...kept, ...deleted.values()].sort((one, other) => other.created - one.created);
  // The rows are made anew, and the keyboard's focus goes back to the same button.
  const buttons = () => [...find("entries").querySelectorAll("button")];
  const focused = buttons().indexOf(document.activeElement);
  find("entries").replaceChildren(...rows.map((entry) => (deleted.has(entry.id) ? deletedRow(entry) : row(entry))));
  buttons()[focused]?.focus({ preventScroll: true });
  find("more").hidden = !more;
  showPicks();
}

function searchAgain() {
  count = PAGE;
  deleted.clear();
  clearTimeout(typing);
  typing = setTimeout(() => ask(), 150);
}

find("words").oninput = find("starred").onchange = searchAgain;
find("more").onclick = () => {
  count += PAGE;
  ask();
};
find("compare").onclick = () => {
  trigger("compared", { ids: [...picked.keys()] });
  picked.clear();
};
document.addEventListener("playground-history", () => {
  deleted.clear();
  ask();
});
watch("value", show);
ask();
