// Joins the player to Gradio, which provides `element`, `props`, `watch` and `trigger`, and which learns
// the events' names by finding them in quotes: "begun", "inspect", "fork", "steer", "advised", "save".
const player = new Player(element.querySelector(".player"), (name, data) => {
  element.dispatchEvent(new Event(`playground-${name}`, { bubbles: true }));
  trigger(name, data);
});
watch("value", () => player.take(props.value));
watch("inspection", () => {
  const { looks = "", ...rest } = props.inspection;
  player.inspector.answer({ ...rest, looks: looks.split("\n").slice(0, -1).map((line) => JSON.parse(line)) });
});
document.addEventListener("playground-cut-off", () => player.cutOff());
player.take(props.value);
