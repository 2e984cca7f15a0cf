"""Benchmarks prepare the process before they import torch, as the server does."""

import os

from playground import process

process.prepare_for_models()
os.environ.setdefault("PLAYGROUND_OPEN_BROWSER", "false")
