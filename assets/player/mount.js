// Joins the player to Gradio, which provides `element`, `props`, `watch` and `trigger`, and which learns
// the events' names by finding them in quotes: "begun", "inspect", "fork", "steer", "advised", "save".
const player = new Player(element.querySelector(".player"), (name, data) => {
  element.dispatchEvent(new Event(`playground-${name}`, { bubbles: true }));
  trigger(name, data);
});
watch("value", () => player.take(props.value));
watch("inspection", () => player.inspector.answer(props.inspection));
document.addEventListener("playground-cut-off", () => player.cutOff());
player.take(props.value);
