"""An assessment as one cell of JSON, for a row that sums up rows of another kind.

A CSV holds one kind of row. With this cell it still gives the verdict that its JSONL does.
"""

import msgspec

from ccbench.verdict.assessment import Assessment, BestLevel, Symptom


class _Stored(msgspec.Struct, frozen=True, omit_defaults=True):
    symptoms: tuple[Symptom, ...] = ()
    hosts: tuple[str, ...] = ()
    untested: tuple[str, ...] = ()
    held_to: str = ""
    asked: dict[str, float | None] = {}  # None for no bound, which JSON has no number for
    levels: dict[str, BestLevel] = {}
    ranks: int = 0
    headline: str = ""
    all_clear: str = ""


def cell_of(found: Assessment) -> str:
    """Without its rows and margins."""
    stored = _Stored(
        tuple(found.symptoms),
        tuple(found.hosts),
        tuple(found.untested),
        found.held_to,
        {str(key): float(amount) for key, amount in found.asked.items()},
        dict(found.levels),
        found.ranks,
        found.headline,
        found.all_clear,
    )
    return msgspec.json.encode(stored).decode()


def assessment_in(cell: str, column: str) -> Assessment:
    try:
        stored = msgspec.json.decode(cell, type=_Stored)
    except msgspec.DecodeError:
        seen, advice = f"the column {column} cannot be read", "use the file as ccbench wrote it"
        return Assessment(symptoms=[Symptom("inconclusive", "inconclusive", seen, advice=advice)])
    fields = msgspec.structs.asdict(stored)
    fields["asked"] = {key: float("inf") if amount is None else amount for key, amount in stored.asked.items()}
    return Assessment(**fields)
