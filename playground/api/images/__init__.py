"""The routes for images."""
