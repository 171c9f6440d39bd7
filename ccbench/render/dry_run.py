"""--dry-run: each setting with its source."""

from tabulate import tabulate

from ccbench.config.declare import show
from ccbench.config.resolve import Settings
from ccbench.text import printable


def settings_table(settings: Settings) -> str:
    rows = [
        [
            key,
            printable(show(value)) if key in settings.given else settings.table[key].shown_default,
            settings.source(key),
        ]
        for key, value in settings.values.items()
    ]
    return tabulate(rows, ["setting", "value", "from"], disable_numparse=True)
