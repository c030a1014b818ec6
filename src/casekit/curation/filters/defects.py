"""Finds the defects of a pool's rows, for `inspect` and for the filter that removes them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from casekit.curation.filters.base import Filter, Removal, Removals
from casekit.data.trace import Trace
from casekit.defects.checks import CHECKS, VERSION
from casekit.defects.duplicates import find_duplicates, signature
from casekit.defects.evidence import Evidence
from casekit.judge.pool import Pool

DUPLICATES = {
    "duplicate": "The same prompt and response as another row, whatever the white space.",
    "near_duplicate": "Nearly the same question and response as another row.",
}
DEFECTS = {name: (check.__doc__ or "").partition("\n")[0] for name, check in CHECKS.items()} | DUPLICATES
"""What each name means."""

_EXCERPT = 300


@dataclass(frozen=True, slots=True)
class Findings:
    """What one row shows by itself."""

    id: str
    defects: dict[str, Evidence]
    signature: bytes


class DefectFinder:
    def __init__(self, names: Collection[str] = DEFECTS) -> None:
        self.names = [name for name in DEFECTS if name in names]
        self._checks = {name: check for name, check in CHECKS.items() if name in names}
        self.compares = bool(DUPLICATES.keys() & names)

    def of_row(self, trace: Trace) -> Findings:
        defects = {name: evidence for name, check in self._checks.items() if (evidence := check(trace))}
        return Findings(trace.id, defects, signature(trace) if self.compares else b"")

    def add_duplicates(self, rows: Collection[Findings], faulty: Collection[str] = ()) -> None:
        """Mark each row that repeats another. Sound rows come first, so that a faulty copy never stands for them.

        `faulty` are the ids of rows with a defect that this finder does not look for.
        """
        ordered = sorted(rows, key=lambda row: bool(row.defects) or row.id in faulty) if self.compares else []
        for place, (name, original) in find_duplicates([row.signature for row in ordered]).items():
            if name in self.names:
                how = "the same" if name == "duplicate" else "nearly the same"
                ordered[place].defects[name] = Evidence(f"it is {how} as row {ordered[original].id}")


def excerpt(trace: Trace, evidence: Evidence) -> str:
    """Return the start of the text that shows a defect."""
    text = evidence.text_in(trace)[evidence.start : evidence.end] if evidence.part else ""
    return text if len(text) <= _EXCERPT else f"{text[:_EXCERPT]}…"


class DropDefects(Filter):
    remedy = "Name fewer defects in curate.drop_defects. `casekit inspect` shows the rows."

    def __init__(self, names: Collection[str], stage: str) -> None:
        self.finder, self.stage = DefectFinder(names), stage
        self.identity = [VERSION, self.finder.names]
        self._description = "Deduplicating" if set(names) <= DUPLICATES.keys() else "Finding defects"

    def removals(self, pool: Pool) -> Removals:
        rows = dict(pool.map(self.finder.of_row, self._description))
        self.finder.add_duplicates(rows.values(), self._faulty_copies(pool, rows))
        for index, trace in pool.narrowed([index for index, row in rows.items() if row.defects]).traces():
            yield index, _removal(trace, rows[index].defects)

    def _faulty_copies(self, pool: Pool, rows: Mapping[int, Findings]) -> set[str]:
        """Run the other checks on the rows that repeat each other, so that the copy stays which `inspect` keeps."""
        if not (self.finder.compares and (others := CHECKS.keys() - self.finder.names)):
            return set()
        indices, found = list(rows), find_duplicates([row.signature for row in rows.values()])
        copies = sorted({indices[each] for place, (_, first) in found.items() for each in (place, first)})
        checked = pool.narrowed(copies).map(DefectFinder(others).of_row, "Comparing copies") if copies else ()
        return {row.id for _, row in checked if row.defects}


def _removal(trace: Trace, defects: Mapping[str, Evidence]) -> Removal:
    shown = (f"{name}: {each.detail}\n{excerpt(trace, each)}".rstrip() for name, each in defects.items())
    return Removal(f"defect: {', '.join(defects)}", "\n\n".join(shown))
