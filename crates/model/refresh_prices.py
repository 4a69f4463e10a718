"""Writes src/prices/table.rs from the data of the installed `genai-prices` package.

pip install --upgrade genai-prices && python3 crates/model/refresh_prices.py
"""

import math
import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, time
from decimal import Decimal
from importlib.metadata import distribution
from pathlib import Path

from genai_prices.data import providers
from genai_prices.types import (
    ClauseAnd,
    ClauseOr,
    ModelInfo,
    ModelPrice,
    Provider,
    StartDateConstraint,
    TieredPrices,
)

TABLE = Path(__file__).parent / "src/prices/table.rs"
TODAY = datetime.now(UTC).date()

# For each of our dialects: the provider's id in the data, and the models that its own API serves.
DIALECTS = {
    "OPENAI": ("openai", r"(ft:)?(gpt-(?!oss)|chat|codex|o\d|text-embedding)"),
    "ANTHROPIC": ("anthropic", r"claude-"),
    "GEMINI": ("google", r"gemini-"),
}
# These charge for searches or for media output, which no limit on tokens bounds.
UNBOUNDED = r"(?<![a-z])(search|deep-research|image|audio|realtime|tts|live|transcribe)"
TIERS = {
    "flex": "Flex",
    "priority": "Priority",
    "fast": "Fast",
    "ultrafast": "Ultrafast",
}
SNAPSHOTS = ("-20250514", "-2025-05-14", "-001")


def spellings(clause: object) -> Iterator[str]:
    """The literal names in a rule for matching."""
    if isinstance(clause, ClauseOr | ClauseAnd):
        for part in clause.or_ if isinstance(clause, ClauseOr) else clause.and_:
            yield from spellings(part)
    for kind in ("equals", "starts_with", "ends_with", "contains"):
        if name := getattr(clause, kind, None):
            yield name.rstrip("-@")


def is_bounded(model: ModelInfo) -> bool:
    prices = model.get_prices(datetime.now(UTC))
    has_media_output = any(re.match(r"output_\w+_mtok", key) for key in vars(prices))
    return prices.input_mtok is not None and not has_media_output


def rates(dialect: str, model: ModelInfo, prices: ModelPrice, tokens: int) -> str:
    """The rates for a prompt of so many tokens, in the order of the fields of `Rates`."""

    def rate(key: str, default: Decimal) -> Decimal:
        price: Decimal | TieredPrices | None = getattr(prices, f"{key}_mtok")
        if isinstance(price, TieredPrices):
            reached = [tier.price for tier in price.tiers if tokens > tier.start]
            return reached[-1] if reached else price.base
        return default if price is None else price

    text = rate("input", Decimal(0))
    read = rate("cache_read", text)
    write = rate("cache_write", text)
    # OpenAI's 12-hour rate is only in the data's remarks: 2 times the input, or at most 2.5.
    is_double = "12-hour rate (2x input)" in (model.price_comments or "")
    factor = Decimal("2.5" if dialect == "OPENAI" and not is_double else 2)
    audio = rate("input_audio", text)
    amounts = [
        text,
        rate("output", Decimal(0)),
        read,
        write,
        rate("cache_write_1h", max(write, text * factor)),
        audio,
        rate("cache_audio_read", read if audio == text else audio),
        rate("input_image", text),
        rate("input_video", text),
    ]
    return str([math.ceil(amount * 10**8) for amount in amounts])


def cards(dialect: str, model: ModelInfo) -> Iterator[str]:
    """Today's prices and those announced for later, for each tier and length of prompt."""
    variants = model.price_variants or []
    dated = model.prices if isinstance(model.prices, list) else []
    days = {TODAY}
    for rule in [each.constraint for each in dated] + [v.constraint for v in variants]:
        if isinstance(rule, StartDateConstraint):
            days.add(max(TODAY, rule.start_date))
        elif rule is not None:
            raise SystemExit(f"{model.id}: prices by time of day are not supported")
    contexts: dict[str, dict[str, str]] = {"Standard": {}}
    for variant in variants:
        if tier := variant.when.get("service_tier") or variant.when.get("speed"):
            contexts |= {TIERS[tier]: variant.when} if tier in TIERS else {}
    for tier, context in contexts.items():
        for day in sorted(days):
            prices = model.get_prices(datetime.combine(day, time(), UTC), context)
            tiered = [p for p in vars(prices).values() if isinstance(p, TieredPrices)]
            since = 0 if day == TODAY else (day - date(1970, 1, 1)).days
            for least in sorted({0} | {t.start + 1 for p in tiered for t in p.tiers}):
                amounts = rates(dialect, model, prices, least)
                yield f"card({tier}, {since}, {least}, {amounts})"


def names(provider: Provider, model: ModelInfo, served: str) -> Iterator[str]:
    for name in {model.id, *spellings(model.match)}:
        is_ours = re.match(served, name) and not re.search(UNBOUNDED, name)
        if is_ours and provider.find_model(name) is model:
            yield name


def main() -> None:
    package = distribution("genai-prices")
    licence = next(f for f in package.files or [] if f.name == "LICENSE").read_text()
    lines = [
        f"//! Written by `refresh_prices.py` on {TODAY} from genai-prices {package.version}. Do not edit.",
        "",
        *(f"// {line}".rstrip() for line in licence.strip().splitlines()),
        "",
        "use super::Tier::*;",
        "use super::{Card, Listed, card, listed};",
    ]
    for dialect, (provider_id, served) in DIALECTS.items():
        provider = next(each for each in providers if each.id == provider_id)
        rows = {}
        for model in filter(is_bounded, provider.models):
            constant = re.sub(r"\W+", "_", model.id).strip("_").upper()
            known = list(names(provider, model, served))
            if known:
                prices = ", ".join(cards(dialect, model))
                lines.append(f"const {constant}: &[Card] = &[{prices}];")
            for name in known:
                dated = any(provider.find_model(name + s) is model for s in SNAPSHOTS)
                window = model.context_window or 0
                rows[name] = f'"{name}", {str(dated).lower()}, {window}, {constant}'
        lines += ["", f"pub(super) static {dialect}: &[Listed] = &["]
        lines += [f"    listed({rows[name]})," for name in sorted(rows)]
        lines += ["];", ""]
    TABLE.write_text("\n".join(lines))


if __name__ == "__main__":
    main()
