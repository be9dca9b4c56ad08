"""Writes the flags and limits at the end of configuration.md from the code. `make reference` runs it."""

import re
from collections.abc import Iterable
from pathlib import Path

import click

from thinkrelay.cli.help import describe, grouped, own_flags
from thinkrelay.cli.main import thinkrelay
from thinkrelay.router import limits

PAGE = Path(__file__).with_name("configuration.md")
MARK = "<!-- What follows is written by `make reference`. -->\n"


def _flags_of(name: str) -> list[click.Option]:
    return own_flags(thinkrelay.get_command(click.Context(thinkrelay), name))


def _row(flag: click.Option) -> str:
    written, meaning = describe(flag, click.Context(thinkrelay))
    meaning, _, default = meaning.removesuffix("]").partition("  [default: ")
    texts = (default, meaning.removesuffix("  [required"))
    cells = (re.sub(r"--[a-z-]+|\$[A-Z_]+|\w+://[A-Z:]*", r"`\g<0>`", text) for text in texts)
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in (f"`{written}`", *cells)) + " |\n"


def _table(title: str, flags: Iterable[click.Option]) -> str:
    return f"\n| {title} | Default | Meaning |\n| --- | --- | --- |\n" + "".join(map(_row, flags))


def _flags() -> str:
    routers, shims = _flags_of("router"), _flags_of("worker")
    rows = set(map(_row, routers))
    shared = ", ".join(f"`{flag.opts[0]}`" for flag in shims if _row(flag) in rows)
    ports = {
        name: next(flag.default for flag in _flags_of(name) if flag.name == "port")
        for name in ("prefill", "decode")
    }
    return (
        "\n## Flags\n\nThese are the flags of `thinkrelay router`. "
        "`thinkrelay serve` takes them too, apart from those about workers and links. "
        "The flags of the other tools are in their `--help`.\n"
        + "".join(_table(title, flags) for title, flags in grouped(routers).items())
        + f"\n`thinkrelay worker`, `prefill` and `decode` take {shared}, and the flags below. "
        f"The default port is {ports['prefill']} for `prefill`, and {ports['decode']} for `decode`.\n"
        + _table("Shims", (flag for flag in shims if _row(flag) not in rows))
    )


def _mib(count: int) -> str:
    return f"{count / 2**20:g} MiB"


def _fixed_limits() -> dict[str, str]:
    return {
        "JSON values in a body, and their nesting": f"{limits.JSON_VALUES:,} and {limits.BODY_DEPTH}",
        "Messages, tools and unknown fields": (
            f"{limits.MESSAGES:,}, {limits.TOOLS:,} and {limits.UNKNOWN_FIELDS}"
        ),
        "One schema": f"{_mib(limits.SCHEMA_BYTES)} and {limits.SCHEMA_DEPTH} levels",
        "Stop strings, and `bad_words`": f"{limits.STOP_STRINGS}, of {limits.STOP_LENGTH:,} characters",
        "Stop token ids": f"{limits.STOP_TOKEN_IDS}",
        "Entries of `logit_bias`, and `top_logprobs`": f"{limits.LOGIT_BIASES:,} and {limits.TOP_LOGPROBS}",
        "Logprobs of a prompt, with their alternatives": (
            f"{limits.PROMPT_LOGPROBS:,}, or {limits.STREAMED_PROMPT_LOGPROBS:,} in a stream"
        ),
        "Pixels of a request's images": f"{limits.LARGEST_IMAGES} times `--max-image-pixels`",
        "Bytes of a request's images, times `n`": _mib(limits.SENT_IMAGE_BYTES),
        "An image's URL": f"{limits.IMAGE_URL_LENGTH:,} characters and {limits.IMAGE_REDIRECTS} redirects",
        "CPU time to prepare a request": f"{limits.JOB_SECONDS} s",
        "CPU time to check a strict answer": f"{limits.CHECK_SECONDS} s",
    }


def _limits() -> str:
    rows = "".join(f"| {what} | {most} |\n" for what, most in _fixed_limits().items())
    return (
        "\n## Limits\n\n"
        "No flag changes these limits. A request that passes one is refused, with an error that names it. "
        "The context is the shortest that a model's engines report.\n\n"
        f"| What | At most |\n| --- | --- |\n{rows}\n"
        "A body counts against `--max-open-bytes` until its prompt is made. After that only its images do, "
        f"and its schemas and grammar beyond their first {limits.UNCOUNTED_BYTES // 1024} KiB.\n"
    )


def page() -> str:
    return PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + _flags() + _limits()


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
