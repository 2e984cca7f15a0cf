const show = () => {
  const { tone = "busy", message = "", fraction = null, notice = null } = props.value ?? {};
  const bar = element.querySelector("progress");
  element.querySelector(".model-line").dataset.tone = tone;
  element.querySelector(".message").textContent = message;
  element.querySelector(".notice").textContent = notice ?? "";
  bar.hidden = fraction === null;
  bar.value = fraction ?? 0;
};
watch("value", show);
show();
