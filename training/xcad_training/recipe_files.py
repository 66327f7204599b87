"""Reading recipes, and the taxonomies and lexicons that they name, from YAML."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from xcad.bundle import Bundle
from xcad.errors import DataError
from xcad.log import logger
from xcad_training.recipe import Recipe, parse_recipe

MAX_FILE_BYTES = 2**20

_INHERITED_SECTIONS = ("network", "augmentation")
_TEXT_FIELDS = ("name", "code", "version")
_GUESSED_TAGS = {f"tag:yaml.org,2002:{kind}" for kind in ("bool", "int", "float", "timestamp")}


def load_recipe(name_or_path: str | Path) -> Recipe:
    """Read a shipped recipe by name, or a YAML file. Its taxonomy and lexicon are names, paths or written in place."""
    path = _locate(str(name_or_path), "recipes", Path())
    content = _read_yaml(path)
    if not isinstance(content, dict):
        raise DataError(f"{path} is not a recipe: expected lines such as `name: dermoscopy`")
    files = {
        key: _locate(content[key], folder, path.parent)
        for key, folder in (("taxonomy", "taxonomies"), ("lexicon", "lexicons"))
        if isinstance(content.get(key), str)
    }
    content |= {key: _read_section(file, key) for key, file in files.items()}
    if isinstance(content.get("parent"), str):
        content = _inherit(content, path.parent)
    recipe = parse_recipe(content, str(path), files).with_teachers_renamed(partial(_find_teacher, beside=path.parent))
    return recipe.with_teaching_bundles([str(_open(name, path.parent).folder) for name in recipe.teaching_bundles])


def _read_section(path: Path, key: str) -> Any:
    """It may begin with its key, as when it was cut from a recipe."""
    section = _read_yaml(path)
    return section[key] if isinstance(section, dict) and list(section) == [key] else section


def _open(bundle: str, beside: Path) -> Bundle:
    return Bundle(beside / bundle if (beside / bundle).is_dir() else bundle)


def _find_teacher(model: str, beside: Path) -> str:
    """As typed wherever that works, since a resume file knows a teacher by it."""
    return str(beside / model) if (beside / model).is_dir() and not Path(model).is_dir() else model


def _inherit(content: dict[str, Any], beside: Path) -> dict[str, Any]:
    """What a recipe leaves out of the network and its input is its parent's."""
    parent = _open(content["parent"], beside)
    recipe, stage = parent.manifest["recipe"], content.get("diagnosis") or {}
    if isinstance(stage, dict):
        _warn_of_dropped_options(stage, parent)
        stage = {key: recipe["diagnosis"][key] for key in _INHERITED_SECTIONS} | stage
    inherited = {key: recipe[key] for key in ("taxonomy", "size", "shades_of_gray", "stretch_contrast", "sensitivity")}
    return inherited | content | {"parent": str(parent.folder), "diagnosis": stage}


def _warn_of_dropped_options(stage: dict[str, Any], parent: Bundle) -> None:
    """A section replaces the parent's whole, though it looks as if it changed only what it names."""
    its = parse_recipe(parent.manifest["recipe"], parent.name).diagnosis
    for section in _INHERITED_SECTIONS:
        if isinstance(given := stage.get(section), dict):
            chosen = getattr(its, section).model_dump(mode="json", exclude_defaults=True, exclude=set(given))
            if chosen:
                logger.warning(
                    "Warning: the recipe's %s replaces that of %s whole. To keep the rest, add %s",
                    section,
                    parent.name,
                    yaml.safe_dump(chosen, default_flow_style=True, sort_keys=False, width=math.inf).strip(),
                )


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
    """YAML would let a repeated key win quietly, expand aliases to gigabytes, and read version 1.10 as 1.1."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.YAMLError("aliases (*name) are not supported: write the value out")
        return super().compose_node(parent, index)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, value in node.value:
            for text in (key, value) if key.value in _TEXT_FIELDS else (key,):
                text.tag = self.DEFAULT_SCALAR_TAG if text.tag in _GUESSED_TAGS else text.tag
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
    except yaml.reader.ReaderError as error:
        raise DataError(f"{path} is not plain text in UTF-8 ({error.reason}): save it as that") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise DataError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
