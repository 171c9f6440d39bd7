"""Imports that a start waits for."""

import gc
import importlib


def load_modules(*names: str) -> None:
    """Without the collector, which finds nothing in them. In a forked worker it would also copy every page."""
    gc.disable()
    try:
        for name in filter(None, names):
            importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()
