// Gradio learns the events' names by finding them in quotes:
// "listed", "starred", "deleted", "exported", "opened", "swept", "compared".
const PAGE = 50;
const FORMATS = { text: ["json", "html", "gif"], image: ["json", "html", "gif"], sweep: ["csv"] };
const find = (name) => element.querySelector(`.history-${name}`);
const picked = new Map(); // id to kind, in the order of picking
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
  part("delete").onclick = ({ target }) => {
    if (entry.starred && target.textContent === "Delete") return (target.textContent = "Delete it, starred?");
    picked.delete(id);
    ask("deleted", { id });
  };
  return item;
}

function showPicks() {
  const oneKind = new Set(picked.values()).size === 1;
  find("compare").disabled = picked.size !== 2 || !oneKind;
  find("compare").textContent = picked.size === 2 && !oneKind ? "Pick two of one kind" : `Compare two${picked.size ? ` (${picked.size} picked)` : ""}`;
}

function show() {
  const { entries = [], more = false, error = "", request: answered } = props.value ?? {};
  if (answered !== request) return;
  const filtered = find("words").value.trim() || find("starred").checked;
  const none = filtered ? "Nothing matches." : "Every run that you make on this page is kept here.";
  find("note").textContent = error || (entries.length ? "" : none);
  find("note").classList.toggle("failed", Boolean(error));
  if (error) return;
  // The rows are made anew, and the keyboard's focus goes back to the same button.
  const buttons = () => [...find("entries").querySelectorAll("button")];
  const focused = buttons().indexOf(document.activeElement);
  find("entries").replaceChildren(...entries.map(row));
  buttons()[focused]?.focus();
  find("more").hidden = !more;
  showPicks();
}

function searchAgain() {
  count = PAGE;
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
document.addEventListener("playground-history", () => ask());
watch("value", show);
ask();
