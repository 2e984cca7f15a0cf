"""The hardware: its memory, where weights are placed, and why a card cannot be used."""
