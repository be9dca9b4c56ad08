"""The grammar of the numbers between two bounds."""

import math
from collections.abc import Iterator
from decimal import Decimal

from thinkrelay.schema.grammar.ebnf import literal, one_of, repeated
from thinkrelay.schema.reading import Schema

_INTEGER = '"-"? ("0" | [1-9] [0-9]*)'
_MOST_MULTIPLES = 1000
_TINY, _HUGE = Decimal("1e-4"), Decimal("1e16")  # Programs write a float beyond these with an exponent.
_MOST_ZEROS = 20  # A bound with more zeros before or after its point is moved outwards.
_SMALL_EXPONENT = '"-" "0"? ([5-9] | [1-9] [0-9] [0-9]?)'
_LARGE_EXPONENT = '"+"? ("1" [6-9] | [2-9] [0-9] | [1-2] [0-9] [0-9] | "30" [0-8])'


def number(schema: Schema) -> str:
    """A number with a bound has an exponent only if it is tiny or huge, and is then not held to the bound."""
    fractions: bool = schema["type"] == "number"
    low = max(_bounds(schema, "minimum", "exclusiveMinimum", 1), default=None)
    high = min(_bounds(schema, "maximum", "exclusiveMaximum", -1), default=None)
    options = list(_with_exponents(low, high)) if fractions else []
    low, high = _simplified(low, 1), _simplified(high, -1)
    if low is None and high is None:
        return f'{_INTEGER} ("." [0-9]+)? ([eE] [+\\-]? [0-9]+)?' if fractions else _INTEGER
    if low is not None and high is not None:
        step = schema.get("multipleOf")
        if low > high:
            return one_of([])
        if type(step) is int and step > 0 and high - low <= step * _MOST_MULTIPLES:
            multiples = range(math.ceil(low / step) * step, math.floor(high) + 1, step)
            return one_of(literal(str(multiple)) for multiple in multiples) + ' ".0"?' * fractions
    zero = Decimal(0)
    if high is None or high >= 0:
        options.append(_magnitudes(low if low and low > 0 else zero, high and high.copy_abs(), fractions))
    if low is None or low < 0:
        nearest = high.copy_abs() if high and high < 0 else zero
        options.append('"-" ' + _magnitudes(nearest, low and low.copy_abs(), fractions))
    return one_of(options)


def _bounds(schema: Schema, inclusive: str, exclusive: str, inward: int) -> Iterator[Decimal]:
    """One side's bounds, each as the outermost number that it admits."""
    for key in (inclusive, exclusive):
        if type(schema.get(key)) not in (int, float) or not (bound := Decimal(str(schema[key]))).is_finite():
            continue
        excluded = key == exclusive or schema.get(exclusive) is True  # Draft 4 makes it a flag.
        if schema["type"] == "integer":
            whole = math.ceil(bound) if inward > 0 else math.floor(bound)
            yield Decimal(whole + inward * (excluded and whole == bound))
        elif excluded and bound.copy_abs() < _HUGE:
            yield Decimal(repr(math.nextafter(float(bound), inward * math.inf)))
        else:
            yield bound + inward * excluded


def _simplified(bound: Decimal | None, inward: int) -> Decimal | None:
    if not bound or abs(bound.adjusted()) <= _MOST_ZEROS:
        return bound
    away_from_zero = (bound > 0) == (inward > 0)  # The numbers that it admits lie farther out.
    if bound.adjusted() > 0:
        return Decimal(1).scaleb(_MOST_ZEROS).copy_sign(bound) if away_from_zero else None
    # A number this near to zero is admitted with its exponent.
    return Decimal(1).scaleb(-_MOST_ZEROS).copy_sign(bound)


def _with_exponents(low: Decimal | None, high: Decimal | None) -> Iterator[str]:
    low, high = Decimal("-inf") if low is None else low, Decimal("inf") if high is None else high
    for sign, least, most in (("", low, high), ('"-" ', -high, -low)):
        exponents = [_SMALL_EXPONENT] * (least < _TINY and most > 0) + [_LARGE_EXPONENT] * (most >= _HUGE)
        yield from (f'{sign}[1-9] ("." [0-9]+)? [eE] {exponent}' for exponent in exponents)


def _magnitudes(low: Decimal, high: Decimal | None, fractions: bool) -> str:
    def spelled(bound: Decimal) -> tuple[str, int]:
        whole, _, fraction = f"{bound.copy_abs():f}".partition(".")
        return (whole + fraction).rstrip("0"), len(whole)

    least, narrowest = spelled(low)
    most, widest = (None, None) if high is None else spelled(high)
    if narrowest == widest:
        return _digits(least, most, narrowest, fractions)
    options = [_digits(least, None, narrowest, fractions)]
    if widest is None or widest > narrowest + 1:
        between = repeated("[0-9]", narrowest, widest and widest - 2)
        options.append(f"[1-9] {between} {_digits('', None, 0, fractions)}")
    if widest:
        options.append(_digits("1", most, widest, fractions))
    return one_of(options)


def _digits(low: str, high: str | None, whole: int, fractions: bool) -> str:
    """The rest of a number with `whole` digits to go before its point, given the rest of each bound.

    Zeros follow a bound's last digit, and None is no bound.
    """
    if not low and not high:
        digit = "[0-9]" if high is None else '"0"'
        if whole < 0:
            return f"{digit}*"
        return repeated(digit, whole, whole) + (f' ("." {digit}+)?' if fractions else "")
    first, last = int(low[:1] or 0), 9 if high is None else int(high[:1] or 0)
    below = high and high[1:]
    spans = [(first, first, low[1:], below if first == last else None)]
    if first < last:
        spans += [(first + 1, last - 1, "", None), (last, last, "", below)]
    rest = one_of(
        f"[{start}-{end}] {_digits(least, most, whole - 1, fractions)}"
        for start, end, least, most in spans
        if start <= end
    )
    rest = f'("." {rest})' if whole == 0 else rest
    return f"{rest}?" if whole <= 0 and not low else rest
