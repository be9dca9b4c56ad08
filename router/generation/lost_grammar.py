"""An answer that was finished without its grammar is held afterwards to what that would have enforced."""

from dataclasses import replace

from thinkrelay.parsers import Collected
from thinkrelay.parsers.demands import UNCHECKED
from thinkrelay.router.errors import ApiError
from thinkrelay.router.generation.plan import Plan
from thinkrelay.router.generation.transcript import Transcript


async def require_grammar_kept(plan: Plan, transcript: Transcript) -> None:
    """Check the answer against its schemas, strict or not, and raise `ApiError` if it fails."""
    answer = replace(transcript.delivery.answer(), finish_reason=transcript.finish_reason)
    found = [breach for breach in await plan.check.breaches(answer) if breach.constrained]
    problem = next((breach.message for breach in found if breach.reason != UNCHECKED), None)
    if problem := problem or _stray_text(plan, answer):
        message = f"A worker failed inside a constrained answer, and the rest had no grammar. {problem}"
        raise ApiError(502, "constrained_answer_lost", f"{message} Send the request again.")


def _stray_text(plan: Plan, answer: Collected) -> str | None:
    spec, format = plan.prompt.spec, plan.format
    if answer.finish_reason == "length":  # A marker that the token limit cut is left as text.
        return None
    if spec.tool_choice == "required" or spec.response_schema is not None:
        return "The model wrote text beside its calls." if answer.calls and answer.content.strip() else None
    # Where calls are messages of their own, the grammar admits their markup in a text message.
    openers = format.calls.openers if format.calls and not format.messages else ()
    return "The model began a call that is none." if any(o in answer.content for o in openers) else None
