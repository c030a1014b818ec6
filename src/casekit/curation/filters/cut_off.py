"""Removes traces whose generation was stopped before the answer."""

from casekit.curation.filters.base import Filter, Removal, Removals
from casekit.data.mixture import refuse_unusable
from casekit.defects.checks import VERSION, cut_off
from casekit.judge.pool import Pool
from casekit.runs.records import NOT_CUT_OFF


class CutOff(Filter):
    stage = NOT_CUT_OFF
    identity = VERSION
    remedy = "To curate them all the same, set curate.keep_cut_off=true."

    def removals(self, pool: Pool) -> Removals:
        removed, usable = {}, 0
        for index, evidence in pool.map(cut_off, "Finding cut-off responses"):
            usable += 1
            if evidence:
                removed[index] = Removal(evidence.detail)
        if removed:
            unusable = len(pool) - usable + len(removed)
            refuse_unusable(pool.source, unusable, len(pool), f"are cut off or hold no usable trace. {self.remedy}")
        yield from removed.items()
