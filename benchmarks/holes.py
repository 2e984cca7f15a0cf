"""How often a hole is filled exactly, by how its length is set: python -m benchmarks.holes"""

import argparse

import playground

# Model-written. The span to restore, of one to six tokens, lies between the bars.
SPANS = """\
The capital of France is| Paris|, on the Seine.
The Statue of Liberty stands in| New York| Harbor.
Romeo and Juliet was written by| William Shakespeare| in the 1590s.
Water is made of hydrogen| and oxygen|.
The president of| the United States| lives in the White House.
A week has| seven days|, from Monday to Sunday.
The sun rises in the east and| sets in the west|.
Thank you| very much| for your help.
Plants take in| carbon dioxide| and give off oxygen.
The theory of relativity was developed by| Albert Einstein|.
On the one hand it is cheap. On| the other hand| it is slow.
The Golden Gate Bridge is in| San Francisco|, California.
Once upon| a time|, there was a princess.
Please let me know if you have| any questions|.
The Earth goes around| the Sun| once a year.
I look forward to| hearing from you| soon.
Germany surrendered in 1945, ending| World War II| in Europe.
Ladies| and gentlemen|, welcome to the show.
The four seasons are spring,| summer, autumn| and winter.
Reply as soon| as possible|, since it is urgent.
import numpy| as np|¶x = np.zeros(3)
import| pandas| as pd
for i| in range|(10):¶    print(i)
if __name__ ==| "__main__":|¶    main()
def add(a, b):¶    return| a + b|¶
class Dog:¶    def| __init__|(self, name):¶        self.name = name
def __init__(self, age):¶    self.|age = age|¶
with| open|(path) as f:¶    text = f.read()
with open(path)| as f|:¶    text = f.read()
import matplotlib.|pyplot| as plt
for key, value in data.|items|():¶    print(key, value)
from collections| import Counter|¶counts = Counter(words)
try:¶    run()¶except| Exception as e|:¶    print(e)
def is_even(n):¶    return n| % 2| == 0
path = os.|path.join|(folder, name)
squares = [x * x| for x in| numbers]
if value| is None|:¶    value = default
def square(x):¶    return| x * x|¶
parser = argparse.|ArgumentParser|()
logger = logging.getLogger(|__name__|)"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="answerdotai/ModernBERT-base")
    engine = playground.load(parser.parse_args().model, device="cpu")
    cases = [line.replace("¶", "\n").split("|") for line in SPANS.splitlines()]
    # A fixed 16 takes 16 passes a span, so it gets every fifth.
    for count, chosen in (("1..8", cases), ("true", cases), ("16", cases[::5])):
        exact = right_lengths = 0
        for before, span, after in chosen:
            true = len(engine.vocabulary.encode(span))
            hole = " " * span.startswith(" ") + f"[MASK*{true if count == 'true' else count}]"
            trace = engine.generate("", canvas=before + hole + after, temperature=0)
            exact += trace.text == before + span + after
            right_lengths += trace.usage.completion_tokens == true
        print(f"{count}: {exact} of {len(chosen)} exact, {right_lengths} of the true length", flush=True)


if __name__ == "__main__":
    main()
