"""Whether a text gives the expected answer. Nothing that a model wrote is ever run as code."""

from playground.lab.grading.scorers import SCORERS, Grade, Scorer, check_scorer, grade, mark

__all__ = ["SCORERS", "Grade", "Scorer", "check_scorer", "grade", "mark"]
