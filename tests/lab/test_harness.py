"""The real lm-evaluation-harness, on tasks that lie in a local folder."""

import json
import math
import os
import subprocess
import sys

import pytest

from tests.support.oracle import ORACLE, tiny
from tests.support.servers import ROOT

pytestmark = pytest.mark.slow

ROWS = [
    {"country": "France", "capital": "Paris.", "choices": ["Rome.", "Paris."], "gold": 1},
    {"country": "Japan", "capital": "Tokyo.", "choices": ["Tokyo.", "Oslo."], "gold": 0},
]
ASKED = {"doc_to_text": "The capital of {{country}} is", "doc_to_target": "capital"}
TASKS = {
    "write": ASKED
    | {"output_type": "generate_until", "generation_kwargs": {"until": ["."], "max_gen_toks": 4}},
    "choose": ASKED | {"output_type": "multiple_choice", "doc_to_choice": "choices", "doc_to_target": "gold"},
    "recall": ASKED | {"output_type": "loglikelihood", "doc_to_target": " {{capital}}"},
    "read": {"output_type": "loglikelihood_rolling", "doc_to_text": "", "doc_to_target": "In {{country}}."},
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs the harness's command with no network, and gives its results and each task's responses."""
    folder = tmp_path_factory.mktemp("tasks")
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    files = {"data_files": {"test": str(folder / "rows.jsonl")}, "cache_dir": str(folder / "cache")}
    for name, task in TASKS.items():
        source = {"task": name, "dataset_path": "json", "dataset_kwargs": files, "test_split": "test"}
        (folder / f"{name}.yaml").write_text(json.dumps(source | task))

    def run(model_args, *flags):
        out = tmp_path_factory.mktemp("out")
        command = [sys.executable, "-m", "playground.lab.harness", "--model", "playground", *flags]
        command += ["--model_args", model_args, "--output_path", out, "--log_samples"]
        command += ["--tasks", ",".join(str(folder / f"{name}.yaml") for name in TASKS)]
        offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
        done = subprocess.run(command, cwd=ROOT, env=offline, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert "|choose" in done.stdout
        samples = {
            name: [json.loads(line) for line in next(out.rglob(f"samples_{name}_*")).read_text().splitlines()]
            for name in TASKS
        }
        responses = {name: [row["filtered_resps"][0] for row in rows] for name, rows in samples.items()}
        return json.loads(next(out.rglob("results_*")).read_text())["results"], responses

    return run


def test_trained_weights_generate_and_choose_as_the_engine_does(run, modernbert):
    results, responses = run(f"pretrained={modernbert.info.name},frequency_penalty=0", "--batch_size", "auto")
    assert results["choose"]["acc,none"] == 1
    prompts = [f"The capital of {row['country']} is" for row in ROWS]
    settings = {"length": 4, "stop": ["."], "temperature": 0, "frequency_penalty": 0}
    assert responses["write"] == [modernbert.generate(prompt, **settings).text for prompt in prompts]
    scores = [modernbert.score(p, f" {row['capital']}") for p, row in zip(prompts, ROWS, strict=True)]
    assert [float(score) for score, _ in responses["recall"]] == pytest.approx(scores, abs=1e-3)
    assert results["recall"]["acc,none"] == 1
    assert 0 < results["read"]["bits_per_byte,none"] < math.inf


def test_the_chat_template_is_the_models_own(run):
    results, responses = run(f"pretrained={ORACLE / 'llada'},steps=2,samples=4", "--apply_chat_template")
    expected = tiny("llada").generate("The capital of France is", length=4, steps=2, stop=["."]).text
    assert responses["write"][0] == expected
    assert results["recall"]["acc,none"] == 0


def test_trusting_a_data_sets_code_runs_none_of_the_checkpoints(run, copy_of, tmp_path):
    folder, sign = copy_of("llada"), tmp_path / "ran"
    (folder / "own.py").write_text(f"open({str(sign)!r}, 'w')")
    classes = {"AutoConfig": "own.Config", "AutoModel": "own.Model", "AutoTokenizer": ["own.Tokenizer", None]}
    for file in (folder / "config.json", folder / "tokenizer_config.json"):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"auto_map": classes}))
    _, responses = run(f"pretrained={folder},steps=2,samples=2", "--trust_remote_code")
    assert len(responses["write"]) == len(ROWS)
    assert not sign.exists()
