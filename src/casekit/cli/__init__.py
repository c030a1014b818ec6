"""The command line: `casekit VERB [RECIPE.yaml] [section.key=value ...] [--json]`."""

import json
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from casekit.cli.mistakes import checked_words, unknown_verb
from casekit.cli.terminal import PrintableFormatter, printable
from casekit.cli.verbs import ANY_DATA, FINISHED_RUN, SMOKE, VERBS, Verb, overview, verb_help
from casekit.errors import CasekitError


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        with messages_on_stderr(), _termination_as_interrupt():
            _dispatch(list(sys.argv[1:] if arguments is None else arguments))
    except CasekitError as error:
        _exit(2, f"error: {error}")
    except BrokenPipeError:
        sys.exit(141)
    except KeyboardInterrupt:
        _exit(130, "Stopped. Finished work is kept, and the same command carries on from it.")
    # The errors of libraries share no base, and that of torch's sharded checkpoints is not even an Exception.
    except BaseException as error:
        from casekit.runs.files import is_disk_full

        if is_disk_full(error):
            cause = error if getattr(error, "errno", None) else "No space left on device"
            _exit(2, f"error: {cause}. Finished work is kept: make room, and run the same command again.")
        if not isinstance(error, OSError) or error.errno is None:
            raise
        _exit(2, f"error: {error}\nFinished work is kept. Fix this and run the same command again.")


def _dispatch(words: list[str]) -> None:
    if len(words) > 1 and words[0] == "help":
        words = [words[1], "--help"]
    if not words or words[0] in ("-h", "--help", "help"):
        print(overview())
    elif words[0] == "--version":
        from importlib.metadata import version

        print(f"casekit {version('casekit')}")
    elif words[0] not in VERBS:
        raise unknown_verb(words[0])
    elif {"-h", "--help", "--keys"} & set(words):
        print(verb_help(VERBS[words[0]], all_keys="--keys" in words))
    else:
        _run(VERBS[words[0]], words[1:])


def _run(verb: Verb, given: list[str]) -> None:
    from casekit.runs.workers import Workers

    words, flags = checked_words(verb, given), set(given)
    own = {flag[2:].replace("-", "_"): True for flag in verb.flags if flag in flags and flag != "--smoke"}
    if not sys.stderr.isatty():
        # The libraries' own bars would fill a job's log.
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    # Libraries print too, and standard output is for the result alone.
    with redirect_stdout(sys.stderr):
        command = resolve_name(SMOKE if "--smoke" in flags else verb.command)
        result = command(_argument(verb, words, "--allow-code" in flags), **own)
    if not Workers.current().is_main:
        return
    if "--json" in flags:
        print(json.dumps(result, default=str))
    else:
        from rich.console import Console

        from casekit.cli.tables import SHOW, with_arm_explained

        # Names and examples are the user's text, not markup.
        console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 200)
        for part in with_arm_explained(SHOW[verb.name](result)):
            console.print(printable(part) if isinstance(part, str) else part, soft_wrap=isinstance(part, str))


def _argument(verb: Verb, words: list[str], allow_code: bool) -> Any:
    """Return what the verb's command takes: a file's name, a finished run's recipe, or the recipe of new work."""
    if verb.takes == ANY_DATA:
        from casekit.pipeline.inspection import recipe_of_words

        return recipe_of_words(words, allow_code)
    from casekit.recipe.loading import is_path

    path, overrides = (words[0], words[1:]) if words and is_path(words[0]) else (None, words)
    if not verb.reads:
        if overrides:
            raise CasekitError(f"`{verb.name}` takes only a file name. Edit the recipe that it writes.")
        return path or "recipe.yaml"
    from casekit.pipeline.stored_recipe import open_recipe, recipe_of_run

    if verb.takes == FINISHED_RUN:
        return recipe_of_run(path, overrides)
    if path and (own := Path(path).expanduser() / "recipe.yaml").is_file():
        raise CasekitError(
            f"{path} is a folder, and `{verb.name}` takes a recipe. Did you mean `casekit {verb.name} {own}`?"
        )
    return open_recipe(path, overrides, allow_code)


@contextmanager
def messages_on_stderr() -> Iterator[None]:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(PrintableFormatter("%(levelname)s: %(message)s"))
    logger = logging.getLogger("casekit")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def _termination_as_interrupt() -> Iterator[None]:
    """Treat a scheduler's SIGTERM as Ctrl-C, so that the scores in hand are stored."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _exit(status: int, message: str) -> None:
    print(printable(message), file=sys.stderr)
    sys.exit(status)
