// Gradio sets a slider's value before its new limits, so the thumb would stay at the old limit.
new MutationObserver((changes) => {
  for (const { target } of changes) {
    if (target.matches("[data-testid=range-input]")) target.value = target.closest(".block").querySelector("[type=number]").value;
  }
}).observe(document.body, { subtree: true, attributeFilter: ["min", "max", "step"] });

// A typed size goes to the nearest that the model can make, which is where its slider's thumb lands.
function snapToStep({ target, type, key }) {
  if ((type === "keydown" && key !== "Enter") || !target.matches?.("[data-testid=number-input]")) return;
  const range = target.closest(".block").querySelector("[data-testid=range-input]");
  if (!(Number(range?.step) > 1) || target.value === "") return;
  range.value = target.value;
  if (range.value === target.value) return;
  target.value = range.value;
  target.dispatchEvent(new Event("input", { bubbles: true }));
}
for (const type of ["blur", "keydown"]) document.addEventListener(type, snapToStep, true);

// Gradio reports a slider's release only for the pointer. A pause in the keys counts as one too.
let releasing = null;
document.addEventListener("keyup", ({ target, key }) => {
  if (!/^(Arrow|Page|Home|End|Enter)/.test(key) || !target.matches?.("[data-testid=range-input], [data-testid=number-input]")) return;
  clearTimeout(releasing);
  releasing = setTimeout(() => target.dispatchEvent(new PointerEvent("pointerup", { bubbles: true })), 400);
});
