"""Recipes: the data files that say what to train, and how."""

from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt, ValidationError

from xcad.errors import DataError
from xcad.preprocessing import Preprocessing

FORMAT = 1
MAX_FILE_BYTES = 2**20

Size = Annotated[int, Field(gt=0, le=2048, multiple_of=32)]
Share = Annotated[float, Field(ge=0, lt=1)]
Chance = Annotated[float, Field(ge=0, le=1)]
Area = Annotated[float, Field(ge=0.1, le=2)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)


class NodeEntry(_Section):
    code: str = Field(pattern=r"^[A-Z0-9_]+$")
    name: str
    malignant: bool = False
    children: list["NodeEntry"] = []


class LexiconEntries(_Section):
    templates: list[str]
    attributes: dict[str, dict[str, list[str]]]
    diagnoses: dict[str, list[str]]
    wordings: dict[str, list[str]] = {}


class DiagnosisNetworkOptions(_Section):
    encoder: str
    # Padded strides centre a ResNet's cell on its top left pixel. Skipping half a cell puts the maps where they belong.
    inset: Annotated[int, Field(ge=0, lt=16)] = 0
    depth: PositiveInt = 256  # D
    hidden: PositiveInt = 256  # P
    embedding: PositiveInt = 50  # M
    channel_reduction: PositiveInt = 2  # r
    attention: PositiveInt = 64
    dropout: Share = 0.3
    drop_path: Share = 0.0  # stochastic depth in the encoder


class Schedule(_Section):
    rounds: PositiveInt  # an interrupted run resumes from the end of a round
    steps_per_round: PositiveInt = 100
    batch: Annotated[int, Field(ge=2)] = 32
    learning_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.05
    validate_every: PositiveInt = 4


class Augmentation(_Section):
    area: tuple[Area, Area] = (0.5, 1.0)  # of a crop, against the frame's
    tint: Share = 0.03  # the largest change in one colour channel
    # The share of images that get each of these:
    rotation: Chance = 0.0
    artefacts: Chance = 0.0  # ink marks, a ruler and a dark surround, each drawn apart
    compression: Chance = 0.0
    erasing: Chance = 0.0


class DiagnosisStage(Schedule):
    network: DiagnosisNetworkOptions
    augmentation: Augmentation = Augmentation()
    pretrained: bool = True
    frozen: list[str] = []  # the backbone's layers that keep their pretrained weights
    early_sizes: dict[Size, Share] = {}  # a smaller image size, and the share of the run after which it ends
    hierarchical_weight: NonNegativeFloat = 1.0
    outline_weight: NonNegativeFloat = 0.0  # of a loss on attention that falls outside the lesion's outline


class JustifierOptions(_Section):
    width: PositiveInt = 64
    hidden: PositiveInt = 64
    embedding: PositiveInt = 32
    dropout: Share = 0.2


class JustifierStage(Schedule):
    network: JustifierOptions = JustifierOptions()
    constraint_weight: NonNegativeFloat = 2.0  # α of Lee's eq. 16
    classifier_steps: PositiveInt = 300


class Recipe(_Section):
    format: Annotated[int, Field(ge=1, le=FORMAT)]
    name: str
    version: str
    intended_use: str
    data_sets: list[str] = Field(min_length=1)
    taxonomy: list[NodeEntry]
    lexicon: LexiconEntries
    size: Size = 224
    shades_of_gray: Annotated[float, Field(ge=1, le=32)] | None = 6.0
    sensitivity: Annotated[float, Field(gt=0, le=1)] = 0.95
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    diagnosis: DiagnosisStage
    justifier: JustifierStage

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(self.size, self.shades_of_gray)


def load_recipe(name_or_path: str | Path) -> Recipe:
    """Read a shipped recipe by name, or a YAML file. Its taxonomy and lexicon are names, paths or written in place."""
    path = _locate(str(name_or_path), "recipes", Path())
    content = _read_yaml(path)
    if not isinstance(content, dict):
        raise DataError(f"{path} is not a recipe: expected lines such as `name: dermoscopy`")
    for key, folder in (("taxonomy", "taxonomies"), ("lexicon", "lexicons")):
        if isinstance(content.get(key), str):
            content[key] = _read_yaml(_locate(content[key], folder, path.parent))
    return parse_recipe(content, str(path))


def parse_recipe(content: dict[str, Any], origin: str) -> Recipe:
    if isinstance(content.get("format"), int) and content["format"] > FORMAT:
        raise DataError(f"{origin} has recipe format {content['format']}; this xcad reads up to {FORMAT}. Upgrade xcad")
    try:
        return Recipe.model_validate(content)
    except ValidationError as error:
        faults = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:5])
        raise DataError(f"{origin}: {faults}") from error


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
