"""Runs on Ray Serve. Each replica is a local executor in a process of its own, with a card of its own."""
