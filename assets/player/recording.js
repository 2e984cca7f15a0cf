// Frames come as in a saved trace, which leaves out the fields that are at these values.
const FRAME_DEFAULTS = { elapsed: 0, text: "", span: [0, 0], end: null, forward_passes: 0, completion_tokens: 0 };
const namedPictures = ([samples, images, blurred]) => ({ samples, images, blurred });

/** The frames of one run, indexed so that any step can be shown without replaying the others. */
class Recording {
  constructor(heading) {
    this.heading = heading;
    this.frames = [];
    this.versions = []; // for each position, its cells in the order of their steps
    this.candidates = []; // for each position, the steps that committed it, with their likeliest tokens
    this.text = "";
    this.warnings = [];
    this.finished = false;
  }

  get last() {
    return this.frames.length - 1;
  }

  /** The steps that a colour scale should span: the budget while more may come, then the real count. */
  get horizon() {
    const { steps, length = steps } = this.heading.settings;
    return Math.max(1, this.last, this.finished ? 0 : Math.min(steps, length));
  }

  add(frames) {
    for (const { cells = [], warnings = [], unblurred = [], candidates = [], pictures, ...rest } of frames) {
      const frame = { ...FRAME_DEFAULTS, ...rest, pictures: pictures && namedPictures(pictures) };
      const { step } = frame;
      for (const [position, [token, state, piece, confidence, guess, rule, marker]] of cells) {
        const versions = (this.versions[position] ??= []);
        const before = versions.at(-1);
        // The step at which a token here was masked again, or -1.
        const rejected = state !== "noise" || !before ? -1 : before.state === "noise" ? before.rejected : step;
        versions.push({ step, token, state, piece, confidence, guess, rule, marker, rejected });
      }
      for (const [position, ranked] of candidates) (this.candidates[position] ??= []).push([step, ranked.map((pair) => [null, ...pair])]);
      unblurred.forEach((clear, earlier) => (this.frames[earlier].pictures = namedPictures(clear)));
      this.warnings.push(...warnings);
      this.text = (frame.steered ? "" : this.text) + frame.text;
      this.frames.push(frame);
    }
  }

  cellAt(position, step) {
    const versions = this.versions[position];
    let low = 0;
    let high = versions.length - 1;
    while (low < high) {
      const middle = (low + high + 1) >> 1;
      if (versions[middle].step <= step) low = middle;
      else high = middle - 1;
    }
    return versions[low];
  }
}
