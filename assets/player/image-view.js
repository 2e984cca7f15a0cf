const CRISP_UP_TO = 128; // pixels on the longer side; larger pictures are scaled smoothly

const noiseLevel = (frame) => (frame?.noise === undefined ? "" : `${Math.round(100 * frame.noise)}% noise`);

/** The noisy samples beside the model's guesses, which in the last frame are the results. */
class ImageView {
  rateUnit = "passes/s";

  constructor(container, recording, redraw) {
    const { n, width, height, seed, variation, variation_seed: other, morph } = recording.heading.settings;
    const sharesSeed = morph || (variation && other !== null);
    Object.assign(this, { recording, redraw, decoded: new Map() });
    const columns = Math.ceil(Math.sqrt(n));
    const pane = (name) => {
      const caption = make("figcaption", "");
      const tiles = Array.from({ length: n }, () => make("div", "tile"));
      const grid = make("div", "tiles");
      const figure = make("figure", name);
      for (const tile of tiles) tile.append(make("img", ""));
      grid.append(...tiles);
      figure.append(caption, grid);
      return { caption, tiles, figure };
    };
    this.samples = pane("samples");
    this.guesses = pane("pictures");
    this.links = this.guesses.tiles.map((tile, i) => {
      const link = tile.appendChild(make("a", "save"));
      link.append(make("span", "", "Save PNG"));
      link.ariaLabel = link.title = "Save PNG";
      link.download = sharesSeed ? `image-${seed}-${i + 1}.png` : `image-${seed + i}.png`;
      return link;
    });
    const pair = make("div", "pair");
    pair.style.setProperty("--columns", columns);
    pair.style.setProperty("--tile-shape", width / height);
    pair.style.setProperty("--pane-shape", (columns * width) / (Math.ceil(n / columns) * height));
    pair.append(this.samples.figure, this.guesses.figure);
    container.replaceChildren(pair);
  }

  rate(frame) {
    return (frame.forward_passes / frame.elapsed).toPrecision(3);
  }

  show(step) {
    const { pictures, finish_reason: result } = this.recording.frames[step];
    const start = this.recording.heading.fromPicture ? "Starting picture" : "Pure noise";
    const note = pictures.blurred && !result ? ", blurred by the safety check" : "";
    this.fill(this.samples, pictures.samples, step ? "Noisy sample" : start, pictures.blurred);
    this.fill(this.guesses, pictures.images, result ? "Result" : step ? `Guess${note}` : "No guess yet", pictures.blurred);
    this.links.forEach((link, i) => {
      link.hidden = !result;
      if (result) link.href = pictures.images[i];
    });
  }

  fill({ caption, tiles }, uris, label, blurred) {
    caption.textContent = label;
    tiles.forEach(({ firstChild: image }, i) => {
      image.hidden = !uris[i];
      image.alt = tiles.length > 1 ? `${label} ${i + 1}` : label;
      if (!uris[i] || image.getAttribute("src") === uris[i]) return;
      image.onload = () => {
        image.classList.toggle("crisp", !blurred && Math.max(image.naturalWidth, image.naturalHeight) <= CRISP_UP_TO);
      };
      image.src = uris[i];
    });
  }

  /** A strip of the first picture's guesses, each taken from the step that lies under it. */
  drawMap(canvas, step, scale, ink) {
    const { frames, heading } = this.recording;
    const { width, height } = canvas;
    const context = canvas.getContext("2d");
    const shape = heading.settings.width / heading.settings.height;
    const slots = Math.min(frames.length, Math.max(1, Math.floor(width / (height * shape + 2))));
    const tile = Math.min(height * shape, width / slots);
    const decoded = new Map();
    context.imageSmoothingEnabled = Math.max(heading.settings.width, heading.settings.height) > CRISP_UP_TO;
    for (let slot = 0; slot < slots; slot++) {
      const { images, samples } = frames[Math.floor(((slot + 0.5) / slots) * frames.length)].pictures;
      const uri = images[0] ?? samples[0];
      if (!uri) continue;
      const image = this.decoded.get(uri) ?? Object.assign(new Image(), { onload: this.redraw, src: uri });
      decoded.set(uri, image);
      if (image.complete) context.drawImage(image, ((slot + 0.5) / slots) * width - tile / 2, 0, tile, height);
    }
    this.decoded = decoded;
    context.fillStyle = ink;
    context.fillRect(((step + 0.5) / frames.length) * width - devicePixelRatio, 0, 2 * devicePixelRatio, height);
  }
}
