"""How the built-in model is trained. Run each as `python -m training.NAME`."""
