"""The wording that every view of a result shares."""

from xcad.result import Malignancy

RESEARCH_NOTICE = "Research software, not a certified medical device."
SCORES_NOTICE = "Percentages are the model's scores, not the patient's risk."


def percent(share: float) -> str:
    """Never 0% or 100%, which would claim certainty."""
    return "<1%" if share < 0.01 else ">99%" if share > 0.99 else f"{share:.0%}"


def flag_line(malignancy: Malignancy) -> str:
    figures = f"score {min(max(malignancy.score, 0.001), 0.999):.1%}, threshold {malignancy.threshold:.1%}"
    if malignancy.flagged:
        return f"FLAGGED as possibly malignant ({figures})"
    return f"Not flagged ({figures}); this does not exclude cancer"
