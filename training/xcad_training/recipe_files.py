"""Reading recipes, and the taxonomies and lexicons that they name, from YAML."""

from pathlib import Path
from typing import Any

import yaml

from xcad.bundle import Bundle
from xcad.errors import DataError
from xcad_training.recipe import Recipe, parse_recipe

MAX_FILE_BYTES = 2**20


def load_recipe(name_or_path: str | Path) -> Recipe:
    """Read a shipped recipe by name, or a YAML file. Its taxonomy and lexicon are names, paths or written in place."""
    path = _locate(str(name_or_path), "recipes", Path())
    content = _read_yaml(path)
    if not isinstance(content, dict):
        raise DataError(f"{path} is not a recipe: expected lines such as `name: dermoscopy`")
    for key, folder in (("taxonomy", "taxonomies"), ("lexicon", "lexicons")):
        if isinstance(content.get(key), str):
            content[key] = _read_yaml(_locate(content[key], folder, path.parent))
    if isinstance(content.get("parent"), str):
        content = _inherit(content, path.parent)
    recipe = parse_recipe(content, str(path))
    return recipe.with_teaching_bundles([str(_open(name, path.parent).folder) for name in recipe.teaching_bundles])


def _open(bundle: str, beside: Path) -> Bundle:
    return Bundle(beside / bundle if (beside / bundle).is_dir() else bundle)


def _inherit(content: dict[str, Any], beside: Path) -> dict[str, Any]:
    """What a recipe leaves out of the network and its input is its parent's."""
    parent = _open(content["parent"], beside)
    recipe, stage = parent.manifest["recipe"], content.get("diagnosis") or {}
    if isinstance(stage, dict):
        stage = {key: recipe["diagnosis"][key] for key in ("network", "augmentation")} | stage
    inherited = {key: recipe[key] for key in ("taxonomy", "size", "shades_of_gray", "stretch_contrast", "sensitivity")}
    return inherited | content | {"parent": str(parent.folder), "diagnosis": stage}


def load_taxonomy(name: str) -> list[dict[str, Any]]:
    return list(_read_yaml(_locate(name, "taxonomies", Path())))


def _locate(name: str, folder: str, beside: Path) -> Path:
    shipped = {path.stem: path for path in sorted((Path(__file__).parent / folder).glob("*.yaml"))}
    if (beside / name).is_file():
        return beside / name
    if name.lower() in shipped:
        return shipped[name.lower()]
    raise DataError(f"{name} is neither a file nor one of the shipped {folder}: {', '.join(shipped)}")


class _StrictLoader(yaml.SafeLoader):
    """YAML would let a repeated key win quietly, and a few lines of aliases expand to gigabytes."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.YAMLError("aliases (*name) are not supported: write the value out")
        return super().compose_node(parent, index)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.YAMLError(f"line {key.start_mark.line + 1}: {key.value} is set twice")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _read_yaml(path: Path) -> Any:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise DataError(f"{path} is past the limit of {MAX_FILE_BYTES // 2**20} MiB for a recipe's files")
    try:
        with path.open("rb") as file:
            return yaml.load(file, _StrictLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise DataError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
