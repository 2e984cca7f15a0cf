/** Position against step: each position is a row, which takes its colour from the step that commits it. */
function drawStepMap(canvas, recording, step, scale, ink) {
  const { width, height } = canvas;
  if (!recording.versions.length) return;
  const context = canvas.getContext("2d");
  const x = (at) => Math.round((at / (recording.last + 1)) * width);
  const y = (position) => Math.round((position / recording.versions.length) * height);
  const fill = (from, to, first, stop) => context.fillRect(x(from), y(first), x(to) - x(from), y(stop) - y(first));

  context.fillStyle = "rgb(128 128 150 / 0.16)";
  recording.frames.forEach((frame, at) => fill(at, at + 1, ...frame.span));
  recording.versions.forEach((versions, position) => {
    versions.forEach((cell, index) => {
      if (cell.state === "noise" || cell.rule === "unused") return;
      context.fillStyle = cell.state === "given" || cell.rule === "forced" ? "rgb(128 128 140 / 0.4)" : `rgb(${tint(scale, cell, recording)} / 0.75)`;
      fill(cell.step, versions[index + 1]?.step ?? recording.last + 1, position, position + 1);
    });
  });
  context.fillStyle = ink;
  context.fillRect(x(step + 0.5) - devicePixelRatio, 0, 2 * devicePixelRatio, height);
}
