"""Answers that always fit a schema, a regex or a list of choices.

A setting becomes a regex (`schemas`, `patterns`), that an automaton over bytes (`compiler`), and that one
over a model's tokens (`automaton`). A `guide` keeps one run's canvas to it.
"""
