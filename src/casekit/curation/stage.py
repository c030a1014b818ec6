"""Curates a pool: runs an arm's filters and strategy, and writes its dataset, decisions and record."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any

from casekit.curation.budget import TokenCounter, within_limit
from casekit.curation.calibration import calibrate, calibrated, is_auto, refuse_blind, sample_of
from casekit.curation.candidates import Candidates
from casekit.curation.controls import note_match
from casekit.curation.corrections import Corrections
from casekit.curation.decision import Decision, Drop, Keep
from casekit.curation.dropped import DroppedSample
from casekit.curation.exports import check_exports, exported_files, write_exports
from casekit.curation.filters.base import FilterContext
from casekit.curation.filters.chain import Filtered, Filters
from casekit.curation.filters.conversations import Conversations
from casekit.curation.filters.length import WithinLimit
from casekit.curation.models import AuxiliaryModel
from casekit.curation.output import DECISIONS, DatasetRows, check_aspects, decision_rows
from casekit.curation.plugins import CurationPlugin, PluginFilter, PluginStrategy
from casekit.curation.readings import reader_fingerprint
from casekit.curation.settings import CurateSettings
from casekit.curation.stats import CurationStats
from casekit.curation.thresholds import ThresholdSettings, thresholds_of
from casekit.data.settings import DataSettings
from casekit.data.trace import BadRow
from casekit.engines.base import Backend
from casekit.errors import CasekitError
from casekit.judge.judge import commit_of
from casekit.judge.labels import LabelledTrace, read_labels
from casekit.judge.pool import Pool
from casekit.judge.rubric import describe_rubric
from casekit.judge.settings import JudgeSettings
from casekit.judge.sharing import score_many
from casekit.notes import note
from casekit.runs.cards import write_card
from casekit.runs.files import table_writer
from casekit.runs.folder import CURATION, DROPPED_SAMPLE, Trial
from casekit.runs.keys import fingerprint, name_by_content
from casekit.runs.provenance import dataset_origin, source_of
from casekit.runs.reader import StoredCuration
from casekit.runs.records import CurationRecord, StageRecord
from casekit.runs.set_aside import replacing
from casekit.settings import suggest

VERSION = 6
"""Raise it with any change to how rows are read, decided or written, so that finished sets are made again."""

_ROWS = "dataset/data/train.parquet"


class NothingKept(CasekitError):
    """The strategy and the filters leave no row."""


class Curation:
    """A pool with the strategy and filters that its settings name. Making one checks them, and loads no weights."""

    def __init__(
        self, pool: Pool, settings: CurateSettings, dry_run: bool = False, student: TokenCounter | None = None
    ) -> None:
        self.pool, self.settings, self.student, self._dry_run = pool, settings, student, dry_run
        self.strategy = strategy = settings.open_strategy()
        filters = [CurationPlugin("filters", name, settings.plugin_arguments) for name in settings.filters]
        self._plugins = [*filters, *([strategy.plugin] if isinstance(strategy, PluginStrategy) else [])]
        taken = {key for plugin in self._plugins for key in plugin.parameters}
        if self._plugins and (unknown := sorted(settings.plugin_args.keys() - taken)):
            hint = suggest(unknown[0], taken) if taken else "Remove it."
            raise CasekitError(f"curate.plugin_args: no plugin has a parameter {unknown[0]!r}. {hint}")
        instead = pool.source.has_conversations and strategy.for_conversations
        strays = [Conversations(pool.source, settings.strategy, instead)] if instead else []
        self._keeps_conversations = pool.source.has_conversations and not strays
        check_exports(settings, strategy, self._keeps_conversations)
        self._reader = strategy.reader and reader_fingerprint(strategy.reader.open())
        self.judge = pool.judge if strategy.uses_scores else None
        if self.judge:
            self.judge.find_aspects(pool.usable(pool.indices))
            check_aspects(self.judge.aspects, strategy.columns)
        # A shortening needs no judge, so it does not fetch the default one's tokenizer.
        lacks_judge = strategy.counts_tokens and not self.judge and pool.judge.settings.model == JudgeSettings().model
        if student is None and settings.max_tokens and lacks_judge:
            note("curate.max_tokens is only estimated. Set curate.student to the model to train.")
        elif student is None and settings.max_tokens:
            note("curate.max_tokens is counted with the judge's tokenizer. Set curate.student to the model to train.")
            self.student = replace(TokenCounter.of(pool.judge.scorer.engine), identity=[pool.judge.settings.model])
        limit, tokens = not strategy.prunes and settings.max_tokens, self.student or TokenCounter.of(Backend())
        length = [WithinLimit(tokens, limit)] if limit else []
        context = FilterContext(pool, settings.grader, dry_run)
        self.filters = Filters(
            context, settings, lambda: [*strays, *map(PluginFilter, filters), *length, *strategy.prepare(context)]
        )

    @property
    def uses_thresholds(self) -> bool:
        """Whether thresholds say which steps fail, in the dataset or in an export. A plugin may go by them too."""
        exports_labels = "stepwise" in self.settings.export and self._failing is self.settings
        return self.strategy.uses_thresholds or (exports_labels and self.settings.drop_fraction is None)

    @property
    def _failing(self) -> ThresholdSettings:
        """The keys that say which steps fail: the strategy's own, if it has such."""
        return own if isinstance(own := getattr(self.strategy, "settings", None), ThresholdSettings) else self.settings

    @property
    def open_aspects(self) -> list[str]:
        """The aspects in which a threshold that the user did not give decides which steps fail."""
        aspects = thresholds_of(self.settings, self.judge) if self.judge and self.uses_thresholds else ()
        return [aspect for aspect in aspects if not self.settings.has_threshold(aspect)]

    @property
    def calibrates(self) -> bool:
        """Whether the thresholds are `auto`, as they are for a chat model unless the user gives them."""
        if self.judge and self.settings.threshold == "auto":
            return self.uses_thresholds or isinstance(self.strategy, PluginStrategy)
        return bool(self.judge and self.uses_thresholds and is_auto(self.settings, self.judge))

    @cached_property
    def calibration(self) -> dict[str, dict[str, Any]]:
        """What `threshold=auto` chose for each aspect. It draws before the arm's own filters, so that arms agree."""
        if not self.judge or not self.calibrates or self._dry_run:
            return {}
        scorer = partial(score_many, self.judge, self.pool.executor)
        sample = sample_of(self.pool, self.settings.seed, self.filters.copies)
        found = calibrate(self.judge, sample, self.settings, scorer)
        refuse_blind(found, self.judge, len(thresholds_of(self.settings, self.judge)))
        return found

    @cached_property
    def thresholds(self) -> dict[str, float]:
        return calibrated(self.settings, self.judge, self.calibration) if self.judge else {}

    @cached_property
    def labelled(self) -> list[LabelledTrace]:
        """The rows of `curate.labels`, for a strategy that uses scores."""
        path = self.settings.labels
        return read_labels(DataSettings(path=path), self.judge.aspects) if path and self.judge else []

    @property
    def uses_judge(self) -> bool:
        """Whether the recipe's judge has a say, by its scores or by its ratings."""
        return self.judge is not None or self._rater is not None

    @property
    def _rater(self) -> AuxiliaryModel | None:
        return next((model for model in self.filters.models if model.role == "rater"), None)

    def key(self, seed: int) -> str:
        """Hash all that decides the dataset."""
        return fingerprint(
            [
                VERSION,
                [self.pool.source.version, self.pool.source.settings.part],
                self.settings.deciding(self.settings.unused_keys | self.settings.restated),
                self.judge and [self.judge.fingerprint, self.judge.thresholds],
                [[row.question, row.steps, row.labels] for row in self.labelled],
                [self.strategy.identity, self._reader, seed if self.strategy.per_seed else None],
                self.filters.identity,
                self.student and self.student.identity,
            ]
        )

    def run(
        self, trial: Trial, begun: StageRecord | None = None, earlier: dict[str, Filtered] | None = None
    ) -> StoredCuration:
        """Curate for this trial. If that fails, the arm's earlier set stays as it is."""
        folder = trial.curation_folder(self.strategy.per_seed)
        filtered = self.filters.run({} if earlier is None else earlier)
        traces = self._candidates(filtered, trial.seed)
        if self.judge and not self.strategy.lazy:
            traces.judge_fully()
        with replacing(folder, "dataset") as scratch:
            stats = self._write_decisions(scratch, filtered, traces)
            self._refuse_unusable(stats, traces)
            record = self._record(trial, stats.summary(filtered), traces, begun or StageRecord())
            name_by_content(scratch / _ROWS)
            write_exports(self.settings, self._failing, StoredCuration(trial.run, scratch, record), traces, trial.arm)
            _note_losses(record, stats)
            # The stepwise export may have judged rows that the strategy did not need.
            record = record.model_copy(update=record.begun(self._is_final))
            record.origin = self._origin(record, trial)
            record.write(scratch / CURATION)
            write_card(scratch, trial.arm)
        return StoredCuration(trial.run, folder, record)

    @property
    def _is_final(self) -> bool:
        is_versioned = all(plugin.version is not None for plugin in self._plugins)
        return is_versioned and (not self.judge or self.judge.is_settled) and self.filters.settled

    def _candidates(self, filtered: Filtered, seed: int) -> Candidates:
        pool, thresholds = self.pool, self.thresholds
        corrections = Corrections.match(self.labelled, pool.usable(pool.indices), thresholds) if self.labelled else None
        left = pool.narrowed(filtered.left)
        return Candidates(left, thresholds, seed, self.filters.models, self.student, corrections, self.open_aspects)

    def _write_decisions(self, folder: Path, filtered: Filtered, traces: Candidates) -> CurationStats:
        """Write the kept rows, the decisions and a sample of the dropped rows, and count them."""
        pool, strategy, limit = self.pool, self.strategy, self.strategy.prunes and self.settings.max_tokens
        decisions = self._complete(chain(filtered.drops(pool), strategy.decide(traces)))
        # A control that chooses rows owes the judge only their number and length.
        aspects = self.judge.aspects if self.judge and (strategy.prunes or not strategy.matches) else []
        rows = DatasetRows(
            aspects,
            strategy.masks,
            strategy.columns,
            pool.source.columns_schema,
            strategy.prunes,
            self._keeps_conversations,
        )
        stats = CurationStats(traces.tokens.text if aspects or strategy.prunes or strategy.masks else None)
        dropped = DroppedSample([reason for each in filtered.stages for reason in each.get("gated_reasons", ())])
        with (
            table_writer(folder / _ROWS, rows.schema) as keep,
            table_writer(folder / "decisions.parquet", DECISIONS) as log,
        ):
            for decision in within_limit(decisions, traces.tokens, limit) if limit else decisions:
                stats.add(decision)
                if isinstance(decision, Keep):
                    keep(rows.row(decision))
                elif isinstance(decision, Drop):
                    dropped.add(decision)
                for row in decision_rows(decision):
                    log(row)
        dropped.write(folder / DROPPED_SAMPLE, pool, set(traces.sampled_keys(self.settings.seed)))
        return stats

    def _record(self, trial: Trial, counts: dict[str, Any], traces: Candidates, begun: StageRecord) -> CurationRecord:
        settings, strategy, judge = self.settings, self.strategy, self.judge
        models: list[dict[str, Any]] = [
            {"role": m.role, "model": m.settings.model, "fingerprint": m.fingerprint} for m in self.filters.models
        ]
        if strategy.reader:
            models.append({"role": "likelihood model", "model": strategy.reader.model, "fingerprint": self._reader})
        # Of pairs it also covers the rows that were dropped.
        exact = None if strategy.makes_pairs else traces.metrics.get("token_fraction")
        if exact is not None and self.pool.source.settings.part == "both" and not self._keeps_conversations:
            # A shortening has counted the tokens that the statistics only estimate.
            counts = counts | {"share_of_tokens_pruned": exact}
        by_fraction = "threshold" in strategy.keys and not strategy.uses_thresholds
        fields = {
            "settings": {
                "data": self.pool.source.settings.model_dump(mode="json", exclude_none=True),
                "curate": settings.model_dump(mode="json", exclude_none=True, exclude=settings.unused_keys),
                "judge": judge and {"model": judge.settings.model, "fingerprint": judge.fingerprint},
                "models": models,
            },
            "source": source_of(self.pool.source),
            "scores": _relative(judge.store.folder if judge else None, trial.run),
            "thresholds": None if by_fraction else self.thresholds or None,
            "sampled": traces.sampled_keys(settings.seed),
            "summary": {
                "strategy": settings.strategy,
                **counts,
                **traces.metrics,
                "calibration": self.calibration or None,
            },
            "control": strategy.per_seed,
            "pairs": strategy.makes_pairs,
            "exports": exported_files(settings),
        }
        return CurationRecord.model_validate(begun.begun() | fields)

    def _origin(self, record: CurationRecord, trial: Trial) -> dict[str, Any]:
        rubric = describe_rubric(commit_of(self._rater.engine.identity)) if self._rater else None
        # The card's recipe has no `train` section to name the student whose tokens were counted.
        curate = self.settings.model_copy(update={"student": self.student.name}) if self.student else self.settings
        sections = {"data": self.pool.source.settings, "judge": self.pool.judge.settings, "curate": curate}
        judge, seed = self.judge.describe() if self.judge else rubric, trial.seed if self.strategy.per_seed else None
        return dataset_origin(record, sections, self.strategy.meaning, judge, seed, self.settings.unused_keys)

    def _refuse_unusable(self, stats: CurationStats, traces: Candidates) -> None:
        """Raise if nobody should train on the set. The arm's earlier one then stays as it is."""
        counts, limit = stats.counts, self.settings.max_unjudged_fraction
        verdicts, failures = traces.count_verdicts() if self.judge and self.judge.met_failures else (0, Counter[str]())
        failed, asked = failures.total(), verdicts + failures.total()
        if counts["rows_set_aside"] == counts["rows_in"]:
            raise CasekitError(f"No row holds a usable trace. The first: {stats.first_bad_row}")
        if failed > limit * asked:
            raise CasekitError(
                f"The judge gave no verdict on {failed:,} of {asked:,} steps, most often because "
                f"{failures.most_common(1)[0][0]}\nThe other verdicts are stored, so running again asks only "
                f"for these. To go on without them, raise curate.max_unjudged_fraction from {limit:g}."
            )
        if not counts["rows_out"]:
            reasons = ", ".join(f"{reason} ({count:,})" for reason, count in stats.drops.most_common(3))
            remedy = (
                "Loosen its settings, such as curate.threshold. The scores are stored, so nothing is judged again."
                if self.judge
                else "Check the data and the `curate` settings against those reasons."
            )
            raise NothingKept(
                f"curate.strategy={self.settings.strategy} keeps none of the {counts['rows_in']:,} rows: {reasons}. "
                + remedy
            )

    def _complete(self, decisions: Iterable[Decision]) -> Iterator[Decision | BadRow]:
        """Check the decisions, and add one for each row that has none, so that no row is lost silently."""
        decided = bytearray(len(self.pool.source))
        for decision in decisions:
            if not isinstance(decision, Keep | Drop):
                raise CasekitError(
                    f"{self.settings.strategy} gave a {type(decision).__name__}. A strategy yields casekit.Keep(trace) "
                    "or casekit.Drop(trace, reason)."
                )
            if (index := decision.trace.index) < 0 or decided[index]:
                raise CasekitError(
                    f"{self.settings.strategy} decided twice on row {decision.trace.id}, or on a trace that it was "
                    "not given."
                )
            decided[index] = True
            yield decision
        for row in self.pool.read(index for index in self.pool.indices if not decided[index]):
            yield row if isinstance(row, BadRow) else Drop(row, "not chosen")


def _note_losses(record: CurationRecord, stats: CurationStats) -> None:
    summary = record.summary
    if summary.rows_set_aside:
        message = "%d rows hold no usable trace and were skipped. decisions.parquet lists them. The first: %s"
        note(message, summary.rows_set_aside, stats.first_bad_row)
    if lost := summary.rows_that_lost_their_thinking:
        note("%d rows lost every step of their thinking, so only the solution after it is kept.", lost)
    if summary.matched:
        note_match(summary.matched)


def _relative(folder: Path | None, run: Path) -> str | None:
    """Name a folder from the run folder if it is inside that, so that the run can be moved."""
    if folder is None:
        return None
    folder, run = folder.resolve(), run.resolve()
    return str(folder.relative_to(run) if folder.is_relative_to(run) else folder)
