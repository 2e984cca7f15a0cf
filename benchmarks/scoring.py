"""Our verdicts against those that benchmarks' authors published: python -m benchmarks.scoring FOLDER...

Each folder is a clone of openai/grade-school-math, suzgunmirac/BIG-Bench-Hard or TIGER-AI-Lab/MMLU-Pro.
"""

import argparse
import json
from pathlib import Path
from statistics import fmean, median
from zipfile import ZipFile

from playground import grade


def gsm8k(file: Path) -> None:
    rows = [json.loads(line) for line in file.read_text("utf-8").splitlines()]
    agree = [
        grade(output["solution"], row["ground_truth"]) == output["is_correct"]
        for row in rows
        for output in row.values()
        if isinstance(output, dict)
    ]
    print(f"GSM8K: {sum(agree):,} of {len(agree):,} labels agree.")


def bbh_gap(metrics: Path) -> float:
    file = metrics.with_name(metrics.name.replace("_eval_metrics.jsonl", ".json"))
    rows = json.loads(file.read_text("utf-8"))["outputs"]
    published: float = json.loads(metrics.read_text("utf-8"))["accuracy"]
    return 100 * fmean(grade(row["prediction"], row["target"]) for row in rows) - published


def mmlu_pro_gap(file: Path) -> float:
    with ZipFile(file) as archive:
        rows = [row for row in json.loads(archive.read(f"{file.stem}.json")) if isinstance(row, dict)]
    texts = (row.get("generated_text") or row.get("model_outputs") or "" for row in rows)
    return 100 * fmean(
        grade(text, row["answer"]) - (row["pred"] == row["answer"])
        for text, row in zip(texts, rows, strict=True)
    )


def report(title: str, gaps: dict[str, float]) -> None:
    far = {name: gap for name, gap in gaps.items() if abs(gap) > 0.5}
    sizes = [abs(gap) for gap in gaps.values()]
    print(f"{title}: {len(gaps) - len(far)} of {len(gaps)} scores are within half a point.")
    print(f"  The median gap is {median(sizes):.2f} points, and the largest {max(sizes):.2f}.")
    for name, gap in far.items():
        print(f"  {name}: {gap:+.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    for folder in parser.parse_args().folders:
        for file in folder.rglob("example_model_solutions.jsonl"):
            gsm8k(file)
        if tasks := sorted(folder.rglob("*_eval_metrics.jsonl")):
            report("BBH", {f"{file.parent.name}/{file.stem}": bbh_gap(file) for file in tasks})
        if models := sorted(folder.glob("eval_results/*.zip")):
            report("MMLU-Pro", {file.stem: mmlu_pro_gap(file) for file in models})


if __name__ == "__main__":
    main()
