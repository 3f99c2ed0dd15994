"""The verdict as the command line prints it."""

from collections.abc import Sequence

from mvsec_bridge.model.names import printable
from mvsec_bridge.report.checks import BAD, GOOD, UNCHECKED, WARNING
from mvsec_bridge.report.figures import Assessment

ANSWERS = {GOOD: "Yes", WARNING: "Yes, with care", BAD: "Not as it is"}
LABELS = {BAD: "Fault", WARNING: "Take care", UNCHECKED: "Not checked", GOOD: "Note"}

_MOST_A_LEVEL = 8


def verdict_text(ranked: Sequence[Assessment]) -> str:
    """Give the answer and each check that leaves something to do. The worst episode is first."""
    findings: dict[str, list[str]] = {level: [] for level in LABELS}
    for item in ranked:
        where = f" (episode {item.manifest.episode_id})" if len(ranked) > 1 else ""
        for check in item.checks:
            if check.level != GOOD or check.remedy:
                findings[check.level].append(f"  {LABELS[check.level]}{where}: {check.text}")
    verdict = ranked[0].verdict
    limit = ", as far as it can be checked" if verdict == GOOD and findings[UNCHECKED] else ""
    lines = [f"Can I use this recording? {ANSWERS[verdict]}{limit}."]
    for found in findings.values():
        lines += found[:_MOST_A_LEVEL]
        if more := len(found[_MOST_A_LEVEL:]):
            lines.append(f"  … and {more:,} more, which info --json lists.")
    return "\n".join(map(printable, lines))
