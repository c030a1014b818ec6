"""The tokens that a server has counted, and the cap on them."""

import asyncio
from collections import Counter

from casekit.engines.openai.replies import Usage


class Budget:
    """A request books the most that it can cost before it is sent, so those in flight cannot pass the cap."""

    def __init__(self, cap: int | None, usage: Counter[str]) -> None:
        self.cap, self.usage = cap, usage
        self._booked = 0

    async def book(self, tokens: int) -> bool:
        """False if they will never fit."""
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
