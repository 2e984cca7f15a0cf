// Joins the player to Gradio, which provides `element`, `props`, `watch` and `trigger`, and which learns
// the events' names by finding them in quotes: "begun", "inspect", "fork", "advised", "save".
const player = new Player(element.querySelector(".player"), trigger);
watch("value", () => player.take(props.value));
watch("inspection", () => player.inspector.answer(props.inspection));
watch("download", () => {
  const { name, uri } = props.download;
  if (uri) Object.assign(document.createElement("a"), { download: name, href: uri }).click();
});
player.take(props.value);
