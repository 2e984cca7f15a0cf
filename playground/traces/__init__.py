"""Runs as files, exports and the player's feed."""
