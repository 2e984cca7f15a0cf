const show = () => {
  const { tone = "busy", message = "", fraction = null, notice = null, error = "", cancellable = false } = props.value ?? {};
  const bar = element.querySelector("progress");
  element.querySelector(".model-line").dataset.tone = tone;
  element.querySelector(".message").textContent = tone === "error" ? "No model is loaded." : message;
  element.querySelector(".error").textContent = error;
  element.querySelector("button").hidden = !cancellable;
  element.querySelector(".notice").textContent = notice ?? "";
  bar.hidden = fraction === null;
  bar.value = fraction ?? 0;
};
element.querySelector("button").onclick = () => trigger("cancelled");
// A run has begun on the model that works, so a failed load is old news.
element.closest(".tabitem")?.addEventListener("playground-begun", () => (element.querySelector(".error").textContent = ""));
watch("value", show);
show();
