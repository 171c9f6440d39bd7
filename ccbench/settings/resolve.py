"""A setting is declared once, as a field of a frozen dataclass, and resolved from flags, variables and a file."""

import difflib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from ccbench.core import units
from ccbench.core.errors import FlagError, UsageError, suggestion
from ccbench.core.text import shortened

if TYPE_CHECKING:
    from ccbench.settings.yamlfile import YamlTable


@dataclass(frozen=True)
class Declaration:
    parse: Callable[[str], Any]
    help: str
    metavar: str = ""
    short: str = ""
    shown_default: str = ""  # where the default is not a plain value
    positional: bool = False
    own_variable: str = ""  # where CCBENCH_<KEY> is taken by other software
    hccl: Mapping[str, Callable[[str], str]] = field(default_factory=dict)  # hccl_demo's variables, to our spelling
    family: str = ""  # settings that never mix across layers: a flag for one hides the variables of all
    per_rank: bool = False  # ranks of one job may differ in it
    repeatable: bool = False  # its text has a line for each flag, list item or NAME=VALUE of a YAML mapping


@dataclass(frozen=True)
class Setting:
    key: str
    default: Any
    declared: Declaration

    @property
    def flag(self) -> str:
        return self.key.upper() if self.declared.positional else "--" + self.key.replace("_", "-")

    @property
    def variable(self) -> str:
        return self.declared.own_variable or f"CCBENCH_{self.key.upper()}"

    @property
    def is_switch(self) -> bool:
        return self.declared.parse is units.boolean

    @property
    def shown_default(self) -> str:
        return self.declared.shown_default or show(self.default)


def setting(default: Any, parse: Callable[[str], Any], help: str, **details: Any) -> Any:
    """A dataclass field that users can set. `details` are those of `Declaration`."""
    return field(default=default, metadata={"declared": Declaration(parse, help, **details)})


def settings_of(*groups: type[Any]) -> dict[str, Setting]:
    declared = (f for group in groups for f in fields(group) if "declared" in f.metadata)
    return {f.name: Setting(f.name, f.default, f.metadata["declared"]) for f in declared}


def show(value: object) -> str:
    """A value as a user would type it."""
    if isinstance(value, tuple | list):
        return ",".join(show(item) for item in value)
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, float):
        return f"{value:.12g}"
    return "" if value is None else str(value)


T = TypeVar("T")


@dataclass(frozen=True)
class Given:
    """One setting as a user wrote it."""

    text: str
    layer: Literal["flag", "variable", "hccl", "file"]
    source: str = ""  # the variable's name, the file and line, or a reference tool's flag


Layer = Mapping[str, Given]


@dataclass(frozen=True)
class Settings:
    table: Mapping[str, Setting]
    values: Mapping[str, Any]
    given: Layer = field(default_factory=dict)

    def of(self, group: type[T]) -> T:
        keys = (f.name for f in fields(group))  # type: ignore[arg-type]
        return group(**{key: self.values[key] for key in keys if key in self.values})

    def source(self, key: str) -> str:
        return (self.given[key].source or "flag") if key in self.given else "default"

    def written(self) -> dict[str, str]:
        """What the user gave, under the names that they used: `{"--scaleout-bw": "400Gb/s"}`.

        hccl_demo's variables are left out, since their text has been translated.
        """
        found = {}
        for key, given in self.given.items():
            names = {"flag": self.table[key].flag, "variable": given.source, "file": key}
            if given.layer in names:
                found[names[given.layer]] = given.text
        return found

    def cite(self, key: str) -> str:
        """A value and its origin, for a message: `--max-size 64G (from HCCL_SIZE_RANGE_MAX)`."""
        setting = self.table[key]
        if key not in self.given:
            return f"{setting.flag} {setting.shown_default} (the default)"
        return _cite(setting, self.given[key])

    def refuse(self, key: str, problem: str) -> UsageError:
        from_flag = key in self.given and self.given[key].layer == "flag"
        return (FlagError if from_flag else UsageError)(f"{self.cite(key)} {problem}")

    def shared(self) -> dict[str, str]:
        """What all ranks must agree on."""
        return {key: show(value) for key, value in self.values.items() if not self.table[key].declared.per_rank}


def resolve(groups: Sequence[type], layers: Iterable[Layer]) -> Settings:
    """Settings of the groups from layers given highest first."""
    table = settings_of(*groups)
    given: dict[str, Given] = {}
    for layer in layers:
        supplied = {table[key].declared.family or key for key in given}
        given |= {key: text for key, text in layer.items() if (table[key].declared.family or key) not in supplied}
    values = {key: _parse(setting, given[key]) if key in given else setting.default for key, setting in table.items()}
    return Settings(table, values, given)


def _cite(setting: Setting, given: Given) -> str:
    text = shortened(given.text, 60)
    name = setting.key if setting.declared.positional or given.layer == "file" else setting.flag
    origin = f" (from {given.source})" if given.source else ""
    return f"{name} {text if text.isprintable() and text else repr(text)}{origin}"


def _parse(setting: Setting, given: Given) -> Any:
    try:
        return setting.declared.parse(given.text.strip())
    except ValueError as error:
        raise (FlagError if given.layer == "flag" else UsageError)(f"{_cite(setting, given)} {error}") from None


def flag_layer(values: Mapping[str, object]) -> Layer:
    return {key: Given(show(value), "flag") for key, value in values.items() if value not in (None, [], ())}


def variable_layers(groups: Sequence[type], environ: Mapping[str, str]) -> list[Layer]:
    """Our variables, then hccl_demo's. An empty variable counts as unset."""
    ours, hccl = {}, {}
    for key, setting in settings_of(*groups).items():
        if text := environ.get(setting.variable, "").strip():
            ours[key] = Given(text, "variable", setting.variable)
        for name, translate in reversed(list(setting.declared.hccl.items())):
            try:
                if (text := environ.get(name, "").strip()) and (text := translate(text)):
                    hccl[key] = Given(text, "hccl", name)
            except ValueError as error:
                raise UsageError(f"{name}={text[:60]!r} {error}") from None
    return [ours, hccl]


def file_layer(groups: Sequence[type], table: "YamlTable", besides: Iterable[str] = ()) -> Layer:
    """The settings in a YAML mapping. Keys in `besides` are known, but are the caller's to read."""
    known, others = settings_of(*groups), list(besides)
    layer: dict[str, Given] = {}
    for written, node in table.items():
        key, where = plain_key(written), table.where(written)
        if key in others:
            continue
        if key not in known:
            raise UsageError(f"{where}: unknown key {written[:60]!r}; {suggestion(key, [*known, *others])}")
        if key in layer:
            raise UsageError(f"{where}: {key} is repeated from {layer[key].source}; keep one")
        repeatable = known[key].declared.repeatable
        if repeatable and isinstance(node, dict):
            node = [f"{name}={value if isinstance(value, str) else json.dumps(value)}" for name, value in node.items()]
        items = node if isinstance(node, list) else [node]
        texts = [item for item in items if isinstance(item, str)]
        if len(texts) < len(items):
            raise UsageError(f"{where}: {key} needs a value or a list of values; give one or delete the line")
        layer[key] = Given(("\n" if repeatable else ",").join(texts), "file", where)
    return layer


def plain_key(written: str) -> str:
    return written.strip().lower().replace("-", "_")


def refuse_misspelt_variables(known: Iterable[str], environ: Mapping[str, str]) -> None:
    """Only a near miss is an error: Kubernetes and module systems make CCBENCH_* variables of their own."""
    given = [name for name in environ if name.startswith("CCBENCH_")]
    ours = {name.removeprefix("CCBENCH_") for name in known} if given else set()  # `known` loads every benchmark
    for name in given:
        rest = name.removeprefix("CCBENCH_")
        if rest not in ours and (near := difflib.get_close_matches(rest.upper(), ours, 1, 0.75)):
            raise UsageError(f"{name} (in the environment) is not a setting; did you mean CCBENCH_{near[0]}?")
