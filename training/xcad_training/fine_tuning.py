"""Starting from a bundle's weights, and taking on its terms."""

from xcad.bundle import Bundle
from xcad.errors import DataError
from xcad.log import logger
from xcad_training.diagnosis import DiagnosisNetwork
from xcad_training.model import Model
from xcad_training.recipe import NodeEntry, Recipe, parse_recipe

_FOR_EACH_NODE = ("decoder.embedding.weight", "decoder.w_o.weight", "decoder.w_o.bias")


def inherit(model: Model, bundle: Bundle) -> None:
    """Take the parent's diagnosis network, with what it knows of any node of the same code, and its data's terms."""
    parent = Model.from_bundle(bundle)
    for network in model.networks:
        try:
            _take_all(network, parent.diagnosis)
        except RuntimeError:
            _take_encoder(network, parent.diagnosis, bundle.name)
    model.lineage.parent = {"name": bundle.name, "version": bundle.version, "sha256": bundle.sha256}
    inherit_terms(model, bundle, "starts from")


def check_averaging(recipe: Recipe, parent: Bundle, option: str = "parent_share") -> None:
    """Any part that is not the parent's would be averaged with random weights."""
    its = parse_recipe(parent.manifest["recipe"], parent.name)
    if (recipe.diagnosis.network, _shape(recipe.taxonomy)) != (its.diagnosis.network, _shape(its.taxonomy)):
        raise DataError(f"{option} needs the network and taxonomy of {parent.name}: keep those, or leave it out")


def _shape(tree: list[NodeEntry]) -> list[object]:
    """The codes in their places, which is all that the weights depend on."""
    return [(node.code, _shape(node.children)) for node in tree]


def inherit_terms(model: Model, bundle: Bundle, relation: str) -> None:
    """Whatever learns from a model has learnt from that model's data too."""
    lineage, data = model.lineage, bundle.manifest["training_data"]
    lineage.training_data += [entry for entry in data if entry not in lineage.training_data]
    lineage.split_sha256 |= bundle.manifest["split_sha256"]
    terms = "; ".join(f"{entry['title']}: {entry['licence']}" for entry in data)
    logger.warning(
        "This model %s %s, so it inherits the licences of that model's data (%s).", relation, bundle.name, terms
    )


def _take_all(network: DiagnosisNetwork, parent: DiagnosisNetwork) -> None:
    rows = {node.code: row for row, node in enumerate(parent.taxonomy.nodes)}
    shared = {row: rows[node.code] for row, node in enumerate(network.taxonomy.nodes) if node.code in rows}
    weights, fresh = parent.state_dict(), network.state_dict()
    for name in _FOR_EACH_NODE:
        fresh[name][list(shared)] = weights[name][list(shared.values())]
        weights[name] = fresh[name]
    network.load_state_dict(weights)


def _take_encoder(network: DiagnosisNetwork, parent: DiagnosisNetwork, name: str) -> None:
    part = "encoder" if network.decoder.options.depth == parent.decoder.options.depth else "encoder.backbone"
    try:
        network.get_submodule(part).load_state_dict(parent.get_submodule(part).state_dict())
    except RuntimeError as error:
        raise DataError(f"the recipe's network is not that of {name}: leave `network` out") from error
    logger.warning("The recipe's decoder is not that of %s, so it has to be learnt anew.", name)
