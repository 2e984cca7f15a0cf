/** Under a picture: a fork from the step on show, variations of a result, and a morph from it. */
class Steering {
  constructor(player) {
    this.player = player;
    this.panel = player.find("steering");
    this.form = this.panel.querySelector("form");
    this.form.onsubmit = (event) => {
      event.preventDefault();
      this.send(event.submitter.value);
    };
  }

  /** The run that the buttons act on, and its step that is on show. */
  get chosen() {
    const { lane, views, view, recording, step } = this.player;
    return { run: views[lane]?.recording, step: view === views[lane] ? step : recording?.frames[step]?.steps[lane] };
  }

  send(action) {
    const { prompt, seed, guidance, picture } = this.form.elements;
    const typed = ({ value, parentNode }) => (!parentNode.hidden && value.trim()) || null;
    const changes = { prompt: typed(prompt), seed: typed(seed), guidance_scale: typed(guidance) };
    this.player.send("steer", { action, lane: this.player.lane, step: this.chosen.step, picture: picture.selectedIndex, changes });
  }

  draw() {
    const { run, step } = this.chosen;
    this.panel.hidden = !this.player.can("steer") || step === undefined || !run;
    if (this.panel.hidden) return;
    const { prompt, seed, guidance, picture, fork, vary, morph } = this.form.elements;
    const { settings, controls } = run.heading;
    prompt.parentNode.hidden = !controls.includes("variation_prompt");
    guidance.parentNode.hidden = !controls.includes("guidance_scale");
    picture.parentNode.hidden = settings.n === 1;
    if (picture.length !== settings.n) picture.replaceChildren(...Array.from({ length: settings.n }, (_, i) => new Option(i + 1)));
    [prompt.placeholder, seed.placeholder, guidance.placeholder] = [run.heading.prompt, settings.seed, settings.guidance_scale];
    fork.disabled = Boolean(run.frames[step].finish_reason);
    fork.textContent = fork.disabled ? "Step back to fork" : `Fork from step ${step}`;
    vary.disabled = morph.disabled = !run.frames.at(-1).finish_reason;
  }
}
