// Gradio sets a slider's value before its new limits, so the thumb would stay at the old limit.
new MutationObserver((changes) => {
  for (const { target } of changes) {
    if (target.matches("[data-testid=range-input]")) target.value = target.closest(".block").querySelector("[type=number]").value;
  }
}).observe(document.body, { subtree: true, attributeFilter: ["min", "max", "step"] });
