/** Both scales stay distinct under the common kinds of colour blindness: orange to blue, and viridis. */
const SCALES = {
  confidence: {
    ends: ["unsure", "sure"],
    stops: [[235, 128, 10], [190, 170, 150], [30, 130, 230]],
    measure: (cell) => cell.confidence ?? 0.5,
  },
  order: {
    ends: ["early", "late"],
    stops: [[240, 215, 30], [33, 165, 140], [120, 60, 190]],
    measure: (cell, recording) => cell.step / recording.horizon,
  },
};

/** A cell's colour as "r g b". */
function tint(scale, cell, recording) {
  const place = Math.min(Math.max(scale.measure(cell, recording), 0), 1) * (scale.stops.length - 1);
  const index = Math.min(Math.floor(place), scale.stops.length - 2);
  const [from, to] = scale.stops.slice(index);
  return from.map((channel, i) => Math.round(channel + (to[i] - channel) * (place - index))).join(" ");
}
