"""Checks that every request passes first, the page's too."""
