"""What a model that sees both sides of a word can do with a finished text."""
