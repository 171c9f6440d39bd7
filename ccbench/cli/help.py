"""A command's --help: examples first, then the flags that they use, then the others in groups."""

from collections.abc import Sequence
from typing import Any

from typer.core import TyperCommand

from ccbench.core.width import folded_command
from ccbench.settings.job import JobSettings
from ccbench.settings.resolve import settings_of

_COMMON, _OWN, _OUTPUTS, _RANKS, _OTHER = GROUPS = (
    "Common options",
    "More options",
    "Output files",
    "Ranks, devices and time limits",
    "Settings and help",
)
_OUTPUT_FLAGS = ("--csv", "--jsonl", "--html", "--prometheus", "--junit", "--exclude-file", "--log-dir", "--label")
_OTHER_FLAGS = ("--config", "--dry-run", "--help")


def group_of(flags: Sequence[str], examples: Sequence[str]) -> str:
    """`flags` are the spellings of one option."""
    members = {
        _COMMON: [word for example in examples for word in example.partition("ccbench ")[2].split()],
        _OUTPUTS: _OUTPUT_FLAGS,
        _RANKS: [setting.flag for setting in settings_of(JobSettings).values()],
        _OTHER: _OTHER_FLAGS,
    }
    return next((group for group, own in members.items() if set(flags) & set(own)), _OWN)


def with_examples(examples: Sequence[str]) -> type[TyperCommand]:
    class GroupedHelp(TyperCommand):
        def collect_usage_pieces(self, ctx: Any) -> list[str]:
            shown = (parameter for parameter in self.get_params(ctx) if not getattr(parameter, "hidden", False))
            return ["[OPTIONS]", *(piece for parameter in shown for piece in parameter.get_usage_pieces(ctx))]

        def format_options(self, ctx: Any, formatter: Any) -> None:
            if examples:
                with formatter.section("Examples"):
                    formatter.write("".join(folded_command(example, "  ") + "\n" for example in examples))
            groups: dict[str, list[tuple[str, str]]] = {group: [] for group in ("Arguments", *GROUPS)}
            for parameter in self.get_params(ctx):
                if described := parameter.get_help_record(ctx):
                    is_argument = parameter.param_type_name == "argument"
                    flags = [*parameter.opts, *parameter.secondary_opts]
                    groups["Arguments" if is_argument else group_of(flags, examples)].append(described)
            for group, options in groups.items():
                if options:
                    with formatter.section(group):
                        formatter.write_dl(options, col_max=24)

    return GroupedHelp
