"""The HTTP routes, mounted on the page's port."""
