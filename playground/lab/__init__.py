"""Finding out how the samplers behave: comparing, sweeping, advising, saving."""
