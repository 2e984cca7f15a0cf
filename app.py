"""Starts the playground from a checkout or a Space."""

from playground.cli import main

if __name__ == "__main__":
    main()
