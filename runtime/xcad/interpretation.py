"""From the networks' numbers to a Result's clinical fields."""

import math
from collections.abc import Sequence

from xcad.backends.protocol import BackendInfo
from xcad.bundle import Bundle
from xcad.decoding import Outputs
from xcad.errors import BackendError
from xcad.lexicon import DIAGNOSIS
from xcad.result import Diagnosis, Finding, Malignancy, ModelInfo, Notice, Result, Step

_FLAGGED_BENIGN = Notice(
    "flagged_benign", "The top diagnosis is benign, but the malignancy score reaches the flag's threshold."
)
_UNFLAGGED_MALIGNANT = Notice(
    "unflagged_malignant", "The top diagnosis is malignant, although the score is under the flag's threshold."
)
_MAX_LOST_PROBABILITY = 1e-3
CLOSE_CALL = 0.15  # between the two best diagnoses' probabilities


def model_info(bundle: Bundle) -> ModelInfo:
    return ModelInfo(bundle.name, bundle.version, bundle.sha256)


def interpret(
    bundle: Bundle, outputs: Outputs, backend: BackendInfo, image: str | None = None, doubts: Sequence[Notice] = ()
) -> Result:
    """Numbers that contradict each other can only come from a faulty device or engine, and are refused."""
    try:
        return _interpret(bundle, outputs, backend, image, doubts)
    except (ValueError, IndexError, ArithmeticError) as error:
        message = f"the {backend.name} backend gave an impossible output ({error}); run xcad-doctor"
        raise BackendError(message, "inconsistent_output") from error


def _interpret(
    bundle: Bundle, outputs: Outputs, backend: BackendInfo, image: str | None, doubts: Sequence[Notice]
) -> Result:
    taxonomy, best = bundle.taxonomy, outputs.choices[-1]
    own = [math.exp(log) for log in outputs.log_nodes.tolist()]
    total = sum(own[leaf] for leaf in taxonomy.leaves)
    if abs(total - 1) > _MAX_LOST_PROBABILITY:
        raise ValueError(f"the probabilities sum to {total:.4f}")
    own[1:] = [min(probability / total, 1.0) for probability in own[1:]]  # rounding must not show in their sum
    leaves = [own[leaf] for leaf in taxonomy.leaves]
    if leaves[best] < max(leaves):
        raise ValueError("the chosen diagnosis is not the most probable")
    path = tuple(_step(bundle, outputs, own, node) for node in taxonomy.path(taxonomy.leaves[best]))
    findings = _findings(bundle, outputs)
    words = tuple(bundle.vocabulary[word] for word in outputs.words)
    facts = {(finding.attribute, finding.value) for finding in findings} | {(DIAGNOSIS, path[-1].code)}
    if bundle.justifies and bundle.lexicon.stated_by(words) != facts:
        raise ValueError("the sentence doesn't state the findings")

    malignancy, warnings = None, list(doubts)
    if bundle.threshold is not None:
        score = min(sum(own[leaf] for leaf in taxonomy.leaves if taxonomy.nodes[leaf].malignant), 1.0)
        malignancy = Malignancy(score, bundle.threshold, score >= bundle.threshold)
        if malignancy.flagged != taxonomy.nodes[taxonomy.leaves[best]].malignant:
            warnings.append(_FLAGGED_BENIGN if malignancy.flagged else _UNFLAGGED_MALIGNANT)
    second = sorted(taxonomy.leaves, key=own.__getitem__)[-2]
    if leaves[best] - own[second] < CLOSE_CALL:
        warnings.append(_close_call(bundle, taxonomy.leaves[best], second))
    return Result(
        image=image,
        status="ok",
        malignancy=malignancy,
        diagnosis=Diagnosis(path[-1].code, path[-1].name, path[-1].probability),
        probabilities=dict(zip(taxonomy.codes, leaves, strict=True)),
        path=path,
        findings=findings,
        sentence=bundle.write_sentence(words) or None,
        pointing=outputs.pointing.reshape(bundle.grid) if bundle.justifies else None,
        warnings=tuple(warnings),
        model=model_info(bundle),
        backend=backend,
    )


def _close_call(bundle: Bundle, *pair: int) -> Notice:
    names = " and ".join(bundle.taxonomy.nodes[node].name for node in sorted(pair))
    return Notice("close_call", f"The model can hardly choose between {names}: consider both.")


def _step(bundle: Bundle, outputs: Outputs, own: list[float], index: int) -> Step:
    node = bundle.taxonomy.nodes[index]
    attention = outputs.attention[bundle.taxonomy.decided_at(index)].reshape(bundle.grid)
    return Step(node.code, node.name, own[index], min(own[index] / own[node.parent], 1.0), attention)


def _findings(bundle: Bundle, outputs: Outputs) -> tuple[Finding, ...]:
    findings, start, probabilities = [], 0, outputs.findings.tolist()
    for (attribute, values), choice in zip(bundle.lexicon.attributes.items(), outputs.choices, strict=False):
        findings.append(Finding(attribute, list(values)[choice], probabilities[start + choice]))
        start += len(values)
    return tuple(findings)
