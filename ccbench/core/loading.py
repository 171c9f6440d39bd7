"""Imports modules quickly at start-up."""

import gc
import importlib


def load_modules(*names: str) -> None:
    """Imports them with the garbage collector off, and exempts their objects from it afterwards.

    It would find no garbage there, and in a forked worker its walk would copy every shared page.
    """
    gc.disable()
    try:
        for name in filter(None, names):
            importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()
