"""The page, one file a tab, and the gradio_client endpoints."""
