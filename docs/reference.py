"""Writes the flags and limits at the end of configuration.md from the code. `make reference` runs it."""

from pathlib import Path

from thinkrelay.router import limits

PAGE = Path(__file__).with_name("configuration.md")
MARK = "<!-- What follows is written by `make reference`. -->\n"


def _mib(count: int) -> str:
    return f"{count / 2**20:g} MiB"


def _fixed_limits() -> dict[str, str]:
    return {
        "JSON values in a body, and their nesting": f"{limits.JSON_VALUES:,} and {limits.BODY_DEPTH}",
        "Messages, tools and unknown fields": (
            f"{limits.MESSAGES:,}, {limits.TOOLS:,} and {limits.UNKNOWN_FIELDS}"
        ),
        "One schema": f"{_mib(limits.SCHEMA_BYTES)} and {limits.SCHEMA_DEPTH} levels",
        "Stop strings": f"{limits.STOP_STRINGS}, of {limits.STOP_LENGTH:,} characters",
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
        f"| What | At most |\n| --- | --- |\n{rows}"
    )


def page() -> str:
    return PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + _limits()


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
