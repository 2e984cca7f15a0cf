"""A sweep's table."""

import csv
from io import StringIO

from playground.lab.sweep.files import csv_text


def test_a_huge_prompt_is_not_repeated_whole_in_each_row():
    rows = [{"seed": seed, "prompt": "a b " * 400_000, "expected": "=" * 100_000} for seed in range(3)]
    read = list(csv.DictReader(StringIO(csv_text(["seed"], rows))))
    assert [(len(row["prompt"]), len(row["expected"])) for row in read] == [(32_767, 32_767)] * 3
    assert read[0]["expected"].startswith("'=")
