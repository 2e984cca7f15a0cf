"""A later turn of a chat against a cold start: python -m benchmarks.turns"""

import argparse
from statistics import median
from time import perf_counter

import playground

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RULE = "Rule {}: answer questions about geography briefly and politely."
SETTINGS = {"length": 8, "temperature": 0, "seed": 0, "early_stop": False}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    engine = playground.load(arguments.model, device="cpu")
    seconds: dict[str, list[float]] = {"cold": [], "later": []}
    first = [
        {"role": "system", "content": " ".join(map(RULE.format, range(75)))},
        {"role": "user", "content": "What is the capital of France?"},
    ]
    answer = {"role": "assistant", "content": engine.generate(first, **SETTINGS).text}
    chat, traces = [*first, answer, {"role": "user", "content": "And of Italy?"}], {}
    for _ in range(arguments.rounds):
        for way, times in seconds.items():
            engine.prefixes.drop()
            if way == "later":
                engine.generate(first, **SETTINGS)
            began = perf_counter()
            traces[way] = engine.generate(chat, **SETTINGS)
            times.append(perf_counter() - began)
    (slow, quick), usage = map(median, seconds.values()), traces["later"].usage
    print(f"{usage.cached_tokens:,} of {usage.prompt_tokens:,} prompt tokens were kept")
    print(f"{slow:.2f} s cold, {quick:.2f} s as a later turn, {slow / quick:.1f} times")
    print(f"The same text: {traces['cold'].text == traces['later'].text}")


if __name__ == "__main__":
    main()
