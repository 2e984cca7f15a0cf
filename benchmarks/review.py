"""How often a review ranks a planted wrong word first, on trained weights.

The sentences and their wrong words were written for this benchmark by a model, and are model-labelled.
"""

import re
import sys
from typing import Any

import playground
from playground.engines.base import Engine
from playground.models.catalogue import FALLBACK

# The right word, and then the planted one.
SENTENCES = (
    "She poured herself a cup of [coffee/gravel] and sat down to read the paper.",
    "The train leaves the [station/sandwich] at half past seven every morning.",
    "He [has/have] lived in the same house since he was a child.",
    "The doctor told him to get plenty of [rest/rust] and drink lots of water.",
    "Paris is the capital of [France/Germany] and its largest city.",
    "We could not go outside because it was [raining/reading] so hard.",
    "The children left [their/there] shoes by the front door.",
    "Please turn off the [lights/rivers] when you leave the room.",
    "The company reported a sharp rise in [profits/prophets] last year.",
    "Water freezes at zero [degrees/pages] Celsius.",
    "I would rather stay at home [than/then] go out in this weather.",
    "The judge sentenced him to five years in [prison/butter] for the robbery.",
    "She plays the [violin/ladder] in the city's symphony orchestra.",
    "The earth goes around the [sun/spoon] once a year.",
    "Thank you very much [for/of] your help with the report.",
    "The medicine had no [effect/affect] on the patient's fever.",
    "He opened the door with a [key/cloud] that he found under the mat.",
    "Most of the students [were/was] late because the bus broke down.",
    "The function returns an [error/elbow] if the file does not exist.",
    "They walked along the beach and watched the [waves/wives] break on the shore.",
    "You should not [lose/loose] hope after a single bad result.",
    "The farmer gets up early to milk the [cows/chairs] before breakfast.",
    "Our team won the final [game/soup] of the season by two goals.",
    "The museum is closed on Mondays and on public [holidays/potatoes].",
    "Shakespeare wrote many famous [plays/plates], including Hamlet and Macbeth.",
    "It took us three hours to [drive/drink] from Boston to Portland.",
    "The bridge was built [in/on] 1932 and is still used today.",
    "If you have any questions, do not [hesitate/evaporate] to contact us.",
    "My grandmother keeps her old photographs in a wooden [box/fox] under the bed.",
    "Plants need sunlight and [water/paper] in order to grow.",
    "Nobody knew [whether/weather] the plane had landed safely.",
    "The committee will announce its [decision/giraffe] at the end of the week.",
)


def rank_of_the_planted_word(engine: Engine[Any], sentence: str) -> int:
    before, wrong, after = re.split(r"\[\w+/(\w+)\]", sentence)
    words = sorted(engine.review(before + wrong + after), key=lambda word: -word.surprise)
    return 1 + [word.start for word in words].index(len(before))


def main() -> None:
    with playground.load(next(iter(sys.argv[1:]), FALLBACK.name)) as engine:
        ranks = [rank_of_the_planted_word(engine, sentence) for sentence in SENTENCES]
    first, top_three = (sum(rank <= most for rank in ranks) for most in (1, 3))
    print(f"Of {len(ranks)} planted words, {first} were ranked first and {top_three} in the top three.")


if __name__ == "__main__":
    main()
