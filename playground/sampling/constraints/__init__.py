"""Answers that always fit a schema, a regex or a list of choices.

A setting becomes a regex (`schemas`, `patterns`). The regex becomes an automaton over bytes (`compiler`), and
then an automaton over a model's tokens (`automaton`). A `guide` tells which tokens a canvas may still take.
"""
