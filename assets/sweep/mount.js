// Joins the view to Gradio, which provides `element`, `props`, `watch` and `trigger`.
const view = new SweepView(element.querySelector(".sweep"), (index) => {
  trigger("opened", { index });
  const behavior = matchMedia("(prefers-reduced-motion)").matches ? "auto" : "smooth";
  requestAnimationFrame(() => document.querySelector(".sweep-player").scrollIntoView({ behavior, block: "nearest" }));
});
watch("value", () => view.show(props.value ?? {}));
view.show(props.value ?? {});
