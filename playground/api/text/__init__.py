"""The routes for text."""
