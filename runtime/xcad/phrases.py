"""The wording that every view of a result shares."""

import re

from xcad.result import Malignancy

RESEARCH_NOTICE = "Research software, not a certified medical device."
SCORES_NOTICE = "Percentages are the model's scores, not the patient's risk."
MAP_LEGEND = "Maps run from dark blue (ignored) to yellow (most attended)."

# Control characters, those that reverse the direction of text, and the bytes of a name that isn't UTF-8.
_UNSHOWABLE = "[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"


def visible(name: str) -> str:
    """A user's text, with escapes for what would hide or disguise a part of it."""
    return re.sub(_UNSHOWABLE, lambda match: ascii(match[0])[1:-1], name)


def percent(share: float) -> str:
    """Never 0% or 100%, which would claim certainty."""
    return "<1%" if share < 0.01 else ">99%" if share > 0.99 else f"{share:.0%}"


def fine_percent(share: float) -> str:
    """To a tenth, for a score that is compared with a threshold."""
    return f"{min(max(share, 0.001), 0.999):.1%}"


def flag_line(malignancy: Malignancy) -> str:
    figures = f"score {fine_percent(malignancy.score)}, threshold {malignancy.threshold:.1%}"
    if malignancy.flagged:
        return f"FLAGGED as possibly malignant ({figures})"
    return f"Not flagged ({figures}); this does not exclude cancer"
