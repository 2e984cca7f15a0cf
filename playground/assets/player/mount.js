// Joins the player to Gradio, which provides `element`, `props`, `watch` and `trigger`.
const player = new Player(element.querySelector(".player"), () => trigger("begun"));
watch("value", () => player.take(props.value));
player.take(props.value);
