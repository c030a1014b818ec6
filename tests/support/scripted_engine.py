"""An engine whose replies a test writes, for the cases that a random-weight model never produces."""

import json

from casekit.data.tokens import ChatTokenizer
from casekit.engines.base import Engine, Generation
from casekit.engines.reply_reader import ReplyReader
from tests.support.tiny import CHATML, tiny_tokenizer


class ScriptedEngine(Engine):
    """`reply(prompt)` gives a text, whose words count as tokens, or a whole result."""

    identity = None
    chat = None
    context = 4096
    batch_tokens = 1024

    def __init__(self, reply, chat_template=CHATML):
        self.reply = reply
        self.identity = {"weights": "scripted"}
        self.chat = ChatTokenizer(tiny_tokenizer(chat_template))
        self.prompts = []
        self.loaded = False

    def label_log_odds(self, spans, labels):
        raise AssertionError("a scripted engine only writes")

    def generate(self, prompts, sampling):
        self.loaded = True
        for index, prompt in enumerate(prompts):
            self.prompts.append(prompt)
            reply = self.reply(prompt)
            yield index, _generation(reply, prompt, sampling) if isinstance(reply, str) else reply

    def close(self):
        self.loaded = False


def _generation(text, prompt, sampling):
    finish = "end"
    for stop in sampling.stop:
        if stop in text:
            text, finish = text.partition(stop)[0], "stop"
    words = text.split(" ")
    if len(words) > prompt.max_tokens:
        words, finish = words[: prompt.max_tokens], "length"
    return Generation(" ".join(words), finish, len(words), [0.5] * len(words) if sampling.probabilities else None)


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def written(text, finish="end", chat_template=CHATML):
    """The write-up of a reply, as judges and graders get it."""
    return ReplyReader(ScriptedEngine(None, chat_template), None).write_up(Generation(text, finish, 1))
