const SIDE = 9;
const sees = (one, other) => {
  const [row, column] = [(at) => Math.floor(at / SIDE), (at) => at % SIDE];
  const box = (at) => Math.floor(row(at) / 3) * 3 + Math.floor(column(at) / 3);
  return one !== other && [row, column, box].some((group) => group(one) === group(other));
};

/** The 81 cells as a grid. A digit is wrong if the one solution has another; without one, if it clashes. */
class SudokuView extends TextView {
  constructor(container, recording) {
    super(container, recording);
    this.canvas.classList.add("sudoku");
    this.verdict = make("p", "sudoku-verdict");
    container.replaceChildren(this.canvas, this.verdict);
  }

  show(step, scale) {
    super.show(step, scale);
    const { solution } = this.recording.heading;
    const digits = this.shown.map(({ piece }) => piece.trim());
    const isWrong = (digit, at) => (solution ? digit !== solution[at] : digits.some((other, i) => other === digit && sees(at, i)));
    const wrong = digits.map((digit, at) => Boolean(digit) && this.shown[at].state !== "given" && isWrong(digit, at));
    this.nodes.forEach((node, at) => node.classList.toggle("wrong", wrong[at]));
    const [errors, blanks] = [wrong.filter(Boolean).length, digits.filter((digit) => !digit).length];
    const said = [blanks && `${blanks} to go`, errors && counted(errors, solution ? "wrong cell" : "clashing cell")].filter(Boolean);
    this.verdict.textContent = said.join(" · ") || "Solved";
  }

  outline() {}

  takeReading() {}
}
