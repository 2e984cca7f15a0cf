"""The static step: a pass whose memory never moves, so that a card can replay it as a graph."""
