"""A finding in its three parts: what was seen, the evidence, and what to do."""

from dataclasses import dataclass

from ccbench.core.text import joined


@dataclass(frozen=True, slots=True)
class Statement:
    """The terminal and the page show a line for each part. Files hold them as one sentence.

    For example: `node3 is slow when sending`, `12 GB/s in 6 pairs, where the others reach 48`, `exclude it`.
    """

    seen: str
    evidence: str = ""
    advice: str = ""

    @property
    def sentence(self) -> str:
        return joined(joined(self.seen, self.evidence, by=": "), self.advice, by="; ")

    @property
    def lines(self) -> list[str]:
        lines = [self.seen]
        if self.evidence:
            lines.append(f"  evidence: {self.evidence}")
        if self.advice:
            lines.append(f"  to do:    {self.advice}")
        return lines

    @classmethod
    def split(cls, sentence: str, evidence: str, advice: str) -> "Statement":
        """The reverse of `sentence`. One that does not end in these parts is kept whole."""
        ending = (f": {evidence}" if evidence else "") + (f"; {advice}" if advice else "")
        return cls(sentence.removesuffix(ending), evidence, advice) if sentence.endswith(ending) else cls(sentence)
