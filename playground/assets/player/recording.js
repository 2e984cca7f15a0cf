/** The frames of one run, indexed so that any step can be shown without replaying the others. */
class Recording {
  constructor(heading) {
    this.heading = heading;
    this.frames = [];
    this.versions = []; // for each position, its cells in the order of their steps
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

  add({ cells, warnings = [], unblurred = [], ...frame }) {
    const step = this.frames.length;
    for (const [position, state, piece, confidence, guess, rule, marker] of cells) {
      (this.versions[position] ??= []).push({ step, state, piece, confidence, guess, rule, marker });
    }
    unblurred.forEach((pictures, earlier) => (this.frames[earlier].pictures = pictures));
    this.warnings.push(...warnings);
    this.text += frame.text;
    this.frames.push(frame);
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
