"""Requests to a server: a bounded number at once, in order, through faults and restarts.

The client retries a request for some seconds. If it still fails, a trivial request of the same form tells whose fault
that is. Where the server answers it, the prompt is recorded as failed and the run goes on. Where it does not, all wait
for the server to come back, so that an outage does not turn the rest of the data into failures. A rate limit is no
request's fault: those that meet it take turns, each waiting as long as the server asks. So do all requests
to a server whose memory holds each of them, but not all at once.
"""

import asyncio
import json
import logging
import os
import re
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import as_completed
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import openai
from pydantic import ValidationError

from casekit.engines.base import Failure
from casekit.engines.openai.client import CROWDED, HttpClient, gets_credentials
from casekit.engines.openai.limits import ModelLimits, Request
from casekit.engines.openai.replies import Listing, Reply, ServedModel, Usage
from casekit.engines.settings import EngineSettings
from casekit.errors import CasekitError
from casekit.runs.workers import Workers

logger = logging.getLogger(__name__)

RETRIES = 5
SECONDS_BETWEEN_PROBES = 2.0
_SECONDS_PER_TOKEN = 0.2
# A prompt that brings the server down each time must not be sent for ever.
_ROUNDS = 3
_TOO_LONG = re.compile(r"context.(length|size|window)|max(imum|_model).len|too long|maximum model length", re.I)
# Some APIs refuse to write fewer.
_PROBE_TOKENS = 16
# OpenAI's error for a reply that was still in its hidden thinking at the token limit.
_STILL_THINKING = "max_tokens or model output limit was reached"


class TokenCap:
    """A request books the most that it can cost before it is sent, so those in flight cannot pass the cap."""

    def __init__(self, cap: int | None, usage: Counter[str]) -> None:
        self.cap, self.usage = cap, usage
        self._booked = 0

    async def book(self, tokens: int) -> bool:
        """Wait until the tokens fit under the cap, or return False if they never will."""
        while self.cap is not None:
            spent = self.usage["prompt_tokens"] + self.usage["completion_tokens"]
            if spent + tokens > self.cap:
                return False
            if spent + tokens + self._booked <= self.cap:
                break
            await asyncio.sleep(0.05)
        self._booked += tokens
        return True

    def release(self, tokens: int) -> None:
        self._booked -= tokens

    def charge(self, usage: Usage) -> None:
        details = usage.prompt_tokens_details
        self.usage.update(
            requests=1,
            prompt_tokens=usage.prompt_tokens,
            cached_tokens=(details and details.cached_tokens) or 0,
            completion_tokens=usage.completion_tokens,
        )


class _Fault(Exception):
    def __init__(self, reason: str, refused: bool = False, broken: bool = False, of_prompt: bool = False) -> None:
        """`of_prompt` says that a refusal is of what was asked, and not of the key or its credit."""
        self.reason, self.refused, self.broken, self.of_prompt = reason, refused, broken, of_prompt


class _RateLimit(_Fault):
    def __init__(self, reason: str, headers: Mapping[str, str]) -> None:
        super().__init__(reason)
        self.seconds = SECONDS_BETWEEN_PROBES
        for name, unit in (("retry-after", 1), ("retry-after-ms", 0.001)):
            with suppress(KeyError, ValueError):
                self.seconds = max(float(headers[name]) * unit, 0.01)


class Server:
    def __init__(self, settings: EngineSettings, usage: Counter[str], path: str, trivial: dict[str, Any]) -> None:
        """`trivial` holds the fields that make a request's prompt as plain as can be."""
        address = settings.base_url or os.environ.get("OPENAI_BASE_URL")
        if not address:
            raise CasekitError(
                "engine=openai needs the server's address. Set `base_url`, such as http://localhost:8000/v1 or "
                "https://api.openai.com/v1."
            )
        # An address from the environment has not been checked yet.
        EngineSettings.parse({"engine": "openai", "base_url": address})
        self.address = address
        self.settings, self._path, self._trivial = settings, path, trivial
        self._key = os.environ.get("OPENAI_API_KEY", "").strip()
        self._token_cap = TokenCap(settings.token_cap and settings.token_cap // Workers.current().count, usage)
        self._limits = ModelLimits(settings)
        self._outages, self._met_limit, self._is_crowded, self._sent_together = 0, False, False, 0
        self.stopped: str | None = None
        """Why nothing more is sent."""

    def describe(self, model: str) -> ServedModel | None:
        """Return what the server says of the model, if it lists it."""
        was_open, loop = "_loop" in self.__dict__, self._loop
        options: openai.RequestOptions = {"max_retries": RETRIES, "timeout": self.settings.timeout}
        try:
            asking = self._client.get("/models", cast_to=object, options=options)
            listing = Listing.model_validate(_valid_text(asyncio.run_coroutine_threadsafe(asking, loop).result()))
        except (openai.APIConnectionError, TimeoutError):
            raise CasekitError(f"No server answers at {self.address}. Start it, or correct `base_url`.") from None
        except (openai.APIError, ValueError):
            # Listing is optional. The first real request will show a wrong key or path.
            return None
        finally:
            if not was_open:
                self.close()
        return listing.find(model)

    def ask(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply | Failure]]:
        """Send the requests, and yield each one's index and reply as it comes."""
        futures = {asyncio.run_coroutine_threadsafe(self._ask(each), self._loop): n for n, each in enumerate(requests)}
        try:
            for future in as_completed(futures):
                yield futures.pop(future), future.result()
        finally:
            for future in futures:
                future.cancel()

    def close(self) -> None:
        if loop := self.__dict__.pop("_loop", None):
            asyncio.run_coroutine_threadsafe(self._disconnect(), loop).result()
            loop.call_soon_threadsafe(loop.stop)

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        """The loop has its own thread, so that Ctrl-C waits for no request and a notebook's loop is left alone."""
        # The client insists on a key, which local servers do not.
        key = self._key or "none"
        self._client = openai.AsyncOpenAI(base_url=self.address, api_key=key, http_client=HttpClient(self.address))
        self._slots, self._probing = asyncio.Semaphore(self.settings.concurrency), asyncio.Lock()
        self._limited = asyncio.Lock()
        loop = asyncio.new_event_loop()

        def run() -> None:
            loop.run_forever()
            loop.close()

        threading.Thread(target=run, daemon=True).start()
        return loop

    async def _disconnect(self) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await self._client.close()

    async def _ask(self, request: Request) -> Reply | Failure:
        cost = request.prompt_tokens + request.max_tokens
        async with self._slots:
            if self.stopped:
                return Failure(self.stopped)
            if not await self._token_cap.book(cost):
                cap = self.settings.token_cap or cost
                self.stopped = f"token_cap={cap} is reached. Run again to spend as much once more"
                if cost > cap:
                    self.stopped = f"one request may take {cost} tokens, over token_cap. Raise it, or lower max_tokens"
                return Failure(self.stopped)
            try:
                return await self._send_through_outages(request)
            finally:
                self._token_cap.release(cost)

    async def _send_through_outages(self, request: Request) -> Reply | Failure:
        for _ in range(_ROUNDS):
            outages = self._outages
            try:
                return await self._send_within_limit(request)
            except _Fault as caught:
                fault = caught
            if fault.refused and _TOO_LONG.search(fault.reason):
                return Failure(f"a prompt is too long for the server, so lower `context`: {fault.reason}")
            async with self._probing:
                if outages == self._outages and not self.stopped:
                    await self._probe(request)
            if self.stopped or (outages == self._outages and not fault.broken):
                break
        # A server that answers the probe has refused this very prompt.
        return Failure(self.stopped or fault.reason, permanent=fault.of_prompt and not self.stopped)

    async def _send_within_limit(self, request: Request) -> Reply | Failure:
        """Send a request. While it is rate-limited it keeps its slot, so that fewer new ones are sent."""
        if not self._is_crowded and (reply := await self._send_with_others(request)):
            return reply
        async with self._limited:
            while self._is_crowded and self._sent_together:
                await asyncio.sleep(0.05)
            deadline = time.monotonic() + self.settings.timeout
            while not self.stopped:
                try:
                    return await self._send(request, RETRIES if self._is_crowded else 0)
                except _RateLimit as limit:
                    if time.monotonic() + limit.seconds > deadline:
                        remedy = "Run again when the limit has lifted, or raise `timeout` to wait longer"
                        self.stopped = f"{self.address} keeps to a rate limit: {limit.reason}\n{remedy}"
                        break
                    if not self._met_limit:
                        logger.warning("Slowing down for the rate limit of %s: %s", self.address, limit.reason)
                    self._met_limit = True
                    await asyncio.sleep(limit.seconds)
        return Failure(self.stopped)

    async def _send_with_others(self, request: Request) -> Reply | None:
        """Return None if the request has to wait for its turn."""
        self._sent_together += 1
        try:
            return await self._send(request, RETRIES)
        except _RateLimit:
            return None
        except _Fault as fault:
            if CROWDED not in fault.reason:
                raise
            if not self._is_crowded:
                logger.warning(
                    "Sending one request at a time, as they overflow the context that they share at %s. To give each "
                    "its own, start llama-server with --parallel N and N times the --ctx-size.",
                    self.address,
                )
            self._is_crowded = True
            return None
        finally:
            self._sent_together -= 1

    async def _probe(self, failed: Request) -> None:
        """Return once the server answers a trivial request, counting an outage if it did not at first, or stop."""
        request = replace(failed, body=failed.body | self._trivial, prompt_tokens=1).at_most(_PROBE_TOKENS)
        deadline, waited = time.monotonic() + self.settings.timeout, False
        while True:
            try:
                await self._send(request, retries=0)
            except _Fault as caught:
                fault = caught
            else:
                self._outages += waited
                return
            if fault.refused or time.monotonic() > deadline:
                remedy = (
                    "Check `model`, `base_url` and OPENAI_API_KEY. If it is a field that it refuses, remove that "
                    "with engine_args.FIELD=null; if it gives no log-probabilities, set judge.method=reasoning"
                    if fault.refused
                    else "Run again when it is back"
                )
                self.stopped = f"{self.address} serves no request: {fault.reason}\n{remedy}"
                return
            if not waited:
                logger.warning("Waiting up to %g s for %s: %s", self.settings.timeout, self.address, fault.reason)
            waited = True
            await asyncio.sleep(SECONDS_BETWEEN_PROBES)

    async def _send(self, request: Request, retries: int) -> Reply:
        request = self._limits.apply(request)
        timeout = self.settings.timeout + _SECONDS_PER_TOKEN * request.max_tokens
        options: openai.RequestOptions = {"max_retries": retries, "timeout": timeout}
        try:
            # Not `completions.create`, which would walk through every token id of the prompt in Python.
            answer = await self._client.post(self._path, body=request.body, cast_to=object, options=options)
            reply = _read(answer)
        except openai.APIStatusError as error:
            message = self._message_of(error)
            if _STILL_THINKING in message:
                reply = Reply.cut_off(request.prompt_tokens, request.max_tokens)
            elif error.status_code in (400, 422) and self._limits.learn(request, message):
                return await self._send(request, retries)
            else:
                raise self._fault_of(error) from None
        except (openai.APITimeoutError, TimeoutError):
            raise _Fault("the server did not answer in time") from None
        except openai.APIConnectionError:
            raise _Fault("the connection to the server failed") from None
        except ValueError:
            raise _Fault("the server's reply is not a completion", broken=True) from None
        self._token_cap.charge(
            reply.usage or Usage(prompt_tokens=request.prompt_tokens, completion_tokens=request.max_tokens)
        )
        return reply

    def _fault_of(self, error: openai.APIStatusError) -> _Fault:
        reason = f"the server answered {error.status_code}: {self._message_of(error)}"
        if error.status_code in (401, 403) and not gets_credentials(self.address):
            reason += (
                "\nOPENAI_API_KEY was not sent, as only a recipe file names this server. If you trust it with the "
                "key, give its `base_url` on the command line, or set OPENAI_BASE_URL to it."
            )
        if error.status_code == 429:
            return _RateLimit(reason, error.response.headers)
        code = error.status_code
        return _Fault(reason, refused=code < 500 and code not in (408, 409), of_prompt=code in (400, 403, 413, 422))

    def _message_of(self, error: openai.APIStatusError) -> str:
        """Return an error's message without the API key, which some servers quote back."""
        said = str(_valid_text(error.body.get("message", error.body) if isinstance(error.body, dict) else error.body))
        return " ".join((said.replace(self._key, "***") if self._key else said).split())[:400]


def _read(answer: Any) -> Reply:
    try:
        return Reply.model_validate(_valid_text(answer))
    except ValidationError as error:
        if not (isinstance(answer, dict) and answer.get("choices")):
            raise
        # The server is at work, so waiting for it would not help.
        field = ".".join(map(str, error.errors()[0]["loc"]))
        raise _Fault(f"casekit cannot read `{field}` of the server's reply", refused=True) from None


def _valid_text(parsed: Any) -> Any:
    """Replace each half of a character, which JSON can spell and no file can hold, with U+FFFD."""
    return json.loads(
        json.dumps(parsed, ensure_ascii=False).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    )
