"""The manual's flags, limits and names are those of the code."""

import re
import runpy

from support.deployment import deploy
from support.tools import ROOT
from thinkrelay.diagnostics.suspicion import REASONS
from thinkrelay.router import limits
from thinkrelay.router.turns.turn import Cause

SOURCE = ROOT / "docs/reference.py"


def named_in(page):
    return set(re.findall(r"`(\w+)`", (ROOT / "docs" / page).read_text(encoding="utf-8")))


def test_the_reference_is_current():
    reference = runpy.run_path(str(SOURCE))
    assert reference["PAGE"].read_text(encoding="utf-8") == reference["page"](), "run `make reference`"


def test_it_has_every_fixed_limit():
    fixed = {name for name in vars(limits) if name.isupper()} - {"TURN_MEMORY_BYTES"}  # a flag's default
    assert fixed <= set(re.findall(r"limits\.(\w+)", SOURCE.read_text(encoding="utf-8")))


async def test_the_manual_names_every_metric():
    async with (
        deploy(admin_key="admin") as d,
        d.http.get(f"{d.url}/metrics", headers={"x-api-key": "admin"}) as reply,
    ):
        served = set(re.findall(r"^# TYPE (?:thinkrelay_|(?=gen_ai))(\w+)", await reply.text(), re.M))
    assert "requests_total" in served
    assert {name for name in served if not name.endswith("_created")} - named_in("monitoring.md") == set()


def test_the_manual_names_every_suspicious_reason_and_every_cause_of_a_miss():
    assert {*REASONS, *Cause} - named_in("lost-calls.md") == set()
