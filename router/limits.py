"""The router's limits. `make reference` lists them in docs/configuration.md."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    """The limits that flags can change. Times are in seconds."""

    body_bytes: int = 64 * 2**20
    choices: int = 128
    open_requests: int = 8192
    open_bytes: int = 2 * 2**30
    answer_bytes: int = 512 * 2**20
    helper_bytes: int = 256 * 2**20
    images: int = 100
    image_bytes: int = 10 * 2**20
    image_pixels: int = 40_000_000
    image_timeout: float = 10
    queue_timeout: float = 30
    compile_timeout: float = 10
    first_token_timeout: float = 300
    token_timeout: float = 60
    reader_timeout: float = 60


TURN_MEMORY_BYTES = 256 * 2**20  # This is the default of --turn-memory.
JOB_SECONDS = 20  # Preparing a request may take so much CPU time.
CHECK_SECONDS = 2  # The check of an answer gives up after so much, since its client is waiting.
UNCOUNTED_BYTES = 64 * 1024  # So much of its schemas is free to a request that is being answered.
JSON_VALUES = 1_500_000
BODY_DEPTH = 200  # pydantic's JSON parser sets this one.
MESSAGES = 20_000
TOOLS = 1024
SCHEMA_BYTES = 2**20  # This holds for each schema.
SCHEMA_DEPTH = 64
STOP_STRINGS = 64
STOP_LENGTH = 1024
LOGIT_BIASES = 4096
TOP_LOGPROBS = 20
STOP_TOKEN_IDS = 64
UNKNOWN_FIELDS = 256
LARGEST_IMAGES = 8  # A request's images may have as many pixels as so many of the largest.
SENT_IMAGE_BYTES = 128 * 2**20  # Each choice's job carries the files, and a shim reads at most twice this.
IMAGE_REDIRECTS = 3
IMAGE_URL_LENGTH = 8192
# A prompt's token has one logprob, and one for each alternative. A stream writes them on the event loop.
PROMPT_LOGPROBS, STREAMED_PROMPT_LOGPROBS = 2**20, 2**16
