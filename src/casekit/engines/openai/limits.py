"""What a hosted model does not take. No API lists that, so it is learnt from the server's refusals."""

import re
from dataclasses import dataclass, replace
from typing import Any

from casekit.engines.settings import EngineSettings
from casekit.notes import note

LENGTH_FIELDS = ("max_tokens", "max_completion_tokens")
# A limit on a prompt and its reply together says nothing of other requests.
_OF_THE_PROMPT = re.compile(r"context(?!_window)|prompt|input|model.len", re.I)
_UNSUPPORTED = re.compile(r"Unsupported (?:parameter|value): '(\w+)'")
# A smaller number in a refusal is a status, or a part of the model's name.
_LEAST_LIMIT = 1024


@dataclass(frozen=True)
class Request:
    body: dict[str, Any]
    prompt_tokens: int
    max_tokens: int

    def at_most(self, tokens: int) -> "Request":
        lowered = {name: min(self.body[name], tokens) for name in LENGTH_FIELDS if name in self.body}
        return replace(self, body=self.body | lowered, max_tokens=min(self.max_tokens, tokens))


class ModelLimits:
    def __init__(self, settings: EngineSettings) -> None:
        self._chosen = {*settings.given(), *settings.engine_args}
        self._unsupported: set[str] = set()
        self._max_tokens: int | None = None

    def apply(self, request: Request) -> Request:
        body = {name: value for name, value in request.body.items() if name not in self._unsupported}
        if "max_tokens" in request.body.keys() & self._unsupported:
            body.setdefault("max_completion_tokens", request.body["max_tokens"])
        request = replace(request, body=body)
        return request.at_most(self._max_tokens) if self._max_tokens else request

    def learn(self, refused: Request, message: str) -> bool:
        """Return whether the request is worth sending again, with `apply`."""
        if self.apply(refused) != refused:
            # Another request has met the same refusal meanwhile.
            return True
        if (found := _UNSUPPORTED.search(message)) and found[1] in refused.body:
            self._leave_out(found[1], refused.body)
        elif any(name in message for name in LENGTH_FIELDS) and not _OF_THE_PROMPT.search(message):
            self._lower_max_tokens(refused, message)
        return self.apply(refused) != refused

    def _leave_out(self, name: str, body: dict[str, Any]) -> None:
        is_sampling = name in ("temperature", "top_p")
        # An API's own temperature and top-p are 1, so leaving those out changes nothing.
        if name == "max_tokens" or (is_sampling and body[name] == 1):
            self._unsupported.add(name)
        elif is_sampling and name not in self._chosen:
            self._unsupported.add(name)
            note("%s takes no %s, so its replies are sampled with its own, not %g.", body["model"], name, body[name])

    def _lower_max_tokens(self, refused: Request, message: str) -> None:
        numbers = map(int, re.findall(r"\d+", re.sub(r",(?=\d{3}\b)", "", message)))
        if limit := max((each for each in numbers if _LEAST_LIMIT <= each < refused.max_tokens), default=None):
            self._max_tokens = limit
            note("%s writes at most %d tokens, so its replies end there.", refused.body["model"], self._max_tokens)
