"""Has a teacher answer a source's questions, and writes the responses as a dataset."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from itertools import islice, product
from typing import Any

import pyarrow as pa

from casekit.curation.decision import Keep
from casekit.curation.output import DatasetRows
from casekit.data.labelled import is_labelled
from casekit.data.scored import ScoredTrace
from casekit.data.settings import DataSettings
from casekit.data.trace import BadRow, Message, Trace, same_question
from casekit.engines.base import Generation, Sampling
from casekit.engines.cached import CachedGenerator
from casekit.engines.registry import open_engine
from casekit.engines.responses import Responder, account_for_failures
from casekit.errors import CasekitError
from casekit.generation.questions import Questions
from casekit.generation.settings import GenerateSettings
from casekit.notes import note
from casekit.runs.executors import Executor
from casekit.runs.files import table_writer
from casekit.runs.folder import GENERATED, GENERATION, REPLIES, Trial
from casekit.runs.keys import fingerprint, name_by_content
from casekit.runs.provenance import generation_origin
from casekit.runs.records import GenerationRecord, StageRecord
from casekit.runs.set_aside import replacing

VERSION = 3

_RESPONSES_AT_ONCE = 16384
"""Enough to keep a node's engines busy, and few enough to hold in memory."""
_COLUMNS = {"sample": pa.int32(), "finish_reason": pa.string(), "tokens": pa.int32(), "gated": pa.bool_()}


class Teacher:
    """A model and the questions that it is to answer. Making one checks both, and loads no weights."""

    def __init__(self, settings: GenerateSettings, data: DataSettings) -> None:
        self.settings, self.questions = settings, Questions(data)
        self.responder = Responder(open_engine(settings.model, settings), settings)

    @cached_property
    def _decoding(self) -> str:
        return fingerprint(self.responder.identity)

    @property
    def key(self) -> str:
        keys = self.settings.model_dump(include={"samples", "seed", "system_prompt", "delimiters"})
        return fingerprint([VERSION, self._decoding, keys, self.questions.version])

    def plan(self) -> dict[str, Any]:
        responses = len(self.questions) * self.settings.samples
        longest = min(self.settings.max_tokens, self.responder.engine.context)
        return {"questions": len(self.questions), "responses": responses, "most_generated_tokens": responses * longest}

    def run(self, trial: Trial, executor: Executor, begun: StageRecord) -> None:
        """Generate what the run has not stored. If that fails, the arm's earlier responses stay as they are."""
        engine, counts = self.responder.engine, Counter[str]()
        generator = CachedGenerator(engine, trial.run / REPLIES / self._decoding, self.settings.executor(executor))
        rows = DatasetRows([], False, _COLUMNS, self.questions.columns_schema, False)
        with replacing(trial.arm_folder, "generation") as scratch:
            file = scratch / GENERATED / "train.parquet"
            with closing(engine), table_writer(file, rows.schema) as write:
                usable = self._usable()
                while some := list(islice(usable, max(1, _RESPONSES_AT_ONCE // self.settings.samples))):
                    for keep in self._responses(some, generator, counts):
                        write(rows.row(keep))
            if not counts["responses"]:
                raise CasekitError(f"No question of {self.questions.settings.path} got a response. See the warnings.")
            name_by_content(file)
            if counts["cut_off"]:
                message = "%d of %d responses were cut off, and are not trained on. Raise generate.max_tokens for more."
                note(message, counts["cut_off"], counts["responses"])
            totals = {name: counts[name] for name in ("questions", "responses", "cut_off", "tokens")}
            origin = generation_origin(self.questions.settings, self.questions.version, self.settings)
            GenerationRecord.model_validate(begun.begun() | totals | {"origin": origin}).write(scratch / GENERATION)

    def _usable(self) -> Iterator[Trace]:
        bad, asked, repeats = [], set(), 0
        for row in self.questions:
            if isinstance(row, BadRow):
                bad.append(row.reason)
            elif (prompt := fingerprint([row.system, same_question(row)])) in asked:
                repeats += 1
            else:
                asked.add(prompt)
                yield row
        if repeats:
            note("%d rows repeat an earlier question, which is asked once. For more, set generate.samples.", repeats)
        if bad:
            note("%d rows hold no usable question, and were skipped. The first: %s", len(bad), bad[0])

    def _responses(self, asked: Sequence[Trace], generator: CachedGenerator, counts: Counter[str]) -> Iterator[Keep]:
        groups = [
            self.responder.requests(self._messages(each), self.settings.seed, question=each.question) for each in asked
        ]
        sampling = Sampling(self.responder.sampling["temperature"], self.responder.sampling["top_p"])
        found = generator.replies(groups, sampling, "Generating")
        account_for_failures(found, "are left out")
        replies = [
            (*place, reply) for place, reply in zip(product(asked, range(self.settings.samples)), found, strict=True)
        ]
        done = [(trace, number, reply) for trace, number, reply in replies if isinstance(reply, Generation)]
        counts.update(questions=len({id(trace) for trace, _, _ in done}))
        answers = self.responder.answers([reply for _, _, reply in done])
        for (trace, number, reply), answer in zip(done, answers, strict=True):
            counts.update(responses=1, cut_off=not answer.is_finished, tokens=reply.tokens)
            name = f"{trace.id}-{number}" if self.settings.samples > 1 else trace.id
            columns = {
                "sample": number,
                "finish_reason": reply.finish_reason,
                "tokens": reply.tokens,
                "gated": is_labelled({**trace.columns, "id": trace.id}),
            }
            whole = replace(trace, id=name, thinking=answer.thinking, attempt=answer.attempt)
            yield Keep(ScoredTrace(whole, ()), columns=columns)

    def _messages(self, trace: Trace) -> list[Message]:
        system = "\n\n".join(filter(None, [self.settings.system_prompt, trace.system]))
        return replace(trace, system=system or None).prompt
