"""What the drop-ins' command lines share: our own flags beside the peer's.

These are argparse's, which reads abbreviations, single-dash words and options of two values as the peers do.
"""

import argparse
from typing import NoReturn

from ccbench.config.declare import settings_of
from ccbench.config.job import JobSettings
from ccbench.config.resolve import Given, Layer, flag_layer
from ccbench.errors import FlagError

OWN_FLAGS = ("backend", "device", "nranks", "csv", "jsonl", "label", "host_name", "share_device", "affinity")


class PeerParser(argparse.ArgumentParser):
    """Values stay text, so that the settings' own parsers judge them."""

    def __init__(self, name: str, description: str, abbreviations: bool) -> None:
        usage = "%(prog)s [OPTIONS]"
        super().__init__(f"ccbench {name}", usage, description, allow_abbrev=abbreviations)

    def add_own_flags(self) -> None:
        group, table = self.add_argument_group("ccbench's own"), settings_of(JobSettings)
        for setting in (table[key] for key in OWN_FLAGS):
            declared = setting.declared
            if setting.is_switch:
                group.add_argument(setting.flag, action=argparse.BooleanOptionalAction, help=declared.help)
            else:
                group.add_argument(setting.flag, metavar=declared.metavar or "NAME", help=declared.help)

    def error(self, message: str) -> NoReturn:
        raise FlagError(f"{message[:200]}; see {self.prog} --help")


def own_layer(flags: argparse.Namespace) -> Layer:
    return flag_layer({key: getattr(flags, key) for key in OWN_FLAGS})


def defaults_layer(peer: str, **texts: str) -> Layer:
    return {key: Given(text, "flag", f"{peer}'s default") for key, text in texts.items()}
