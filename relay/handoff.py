"""The HandOff record: its version, its fingerprint, and the values that it carries."""

from functools import cache

from thinkrelay.parsers import Thinking
from thinkrelay.proto import relay_pb2 as wire

VERSION = 2  # This is the link's version too. A router refuses a shim that has another.
STARTING = "the engine has not answered yet"  # Every shim begins with this, and it is no fault.

THINKING = {
    Thinking.OPEN: wire.THINKING_OPEN,
    Thinking.CLOSED: wire.THINKING_CLOSED,
    Thinking.UNDECIDED: wire.THINKING_UNDECIDED,
}


def fingerprint(tokenizer: str, format_name: str) -> str:
    return f"{tokenizer}/{format_name}"


def mismatch(hand_off: wire.HandOff, own_fingerprint: str, kv_protocol: str) -> str | None:
    """Say why a decode worker cannot act on this record, naming both sides."""
    sides = {
        "hand-off version": (hand_off.version, VERSION),
        "tokenizer/format": (hand_off.fingerprint, own_fingerprint),
        "KV protocol": (hand_off.kv_protocol, kv_protocol),
    }
    for what, (prefill, decode) in sides.items():
        if prefill != decode:
            return f"prefill has {what} {prefill}, but decode has {decode}"
    return None


def describe(hand_off: wire.HandOff) -> dict[str, object]:
    """Return the record for people and programs, less the KV parameters, which hold addresses."""
    mode = wire.ConstraintMode.Name(hand_off.constraint_mode).removeprefix("CONSTRAINT_MODE_").lower()
    return {
        "version": hand_off.version,
        "fingerprint": hand_off.fingerprint,
        "thinking": wire.Thinking.Name(hand_off.thinking).removeprefix("THINKING_").lower(),
        "require_reasoning": hand_off.require_reasoning,
        "constraint_mode": mode if hand_off.constraint_mode else "none",
        "tokens": list(hand_off.tokens),
        "kv_protocol": hand_off.kv_protocol,
        "lease_seconds": hand_off.lease_seconds,
    }


@cache
def outcome_name(outcome: wire.Outcome) -> str:
    return wire.Outcome.Name(outcome).removeprefix("OUTCOME_").lower()


def role_name(role: wire.Role) -> str:
    return wire.Role.Name(role).removeprefix("ROLE_").lower()


def command_name(role: wire.Role) -> str:
    """Name the command that runs a shim in this role, which is also the router's flag for it."""
    return "worker" if role == wire.ROLE_PLAIN else role_name(role)
