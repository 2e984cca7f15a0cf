"""Prompts that show each kind of model at its best."""

COUNT = 3

# Keyed by whether the model chats, and whether the page is filling in blanks.
EXAMPLES: dict[tuple[bool, bool], tuple[str, str, str]] = {
    (True, False): (
        "Why is the sky blue?",
        "Write a Python function that tests for primes.",
        "Lily runs 12 km an hour for 4 hours. How far does she get?",
    ),
    (True, True): (
        "The capital of France is [MASK].",
        "Dear Sam, [MASK*24] See you on Sunday!",
        "It began with [MASK*12] and that is why we never went back.",
    ),
    (False, False): (
        "Once upon a time, in a small village by the sea, there lived",
        "The best way to learn a new language is",
        "Scientists have discovered that",
    ),
    (False, True): (
        "The capital of France is [MASK].",
        "She opened the [MASK] and saw [MASK*5] in the garden.",
        "Water [MASK] at 100 degrees and [MASK] at zero.",
    ),
}
