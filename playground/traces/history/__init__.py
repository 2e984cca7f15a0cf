"""The runs that the page has made, kept so that they can be opened again."""
