"""Recipes: the data files that say what to train, and how."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from xcad.errors import DataError
from xcad.preprocessing import Preprocessing
from xcad.views import VIEWS

FORMAT = 1

Size = Annotated[int, Field(gt=0, le=2048, multiple_of=32)]
Share = Annotated[float, Field(ge=0, lt=1)]
Chance = Annotated[float, Field(ge=0, le=1)]
Area = Annotated[float, Field(ge=0.1, le=2)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)


class NodeEntry(_Section):
    code: str = Field(pattern=r"^[A-Z0-9_]+$")
    name: str
    malignant: bool = False  # on a branch, for everything under it
    children: list["NodeEntry"] = []


class LexiconEntries(_Section):
    templates: list[str]
    attributes: dict[str, dict[str, list[str]]]
    diagnoses: dict[str, list[str]]
    wordings: dict[str, list[str]] = {}


class DiagnosisNetworkOptions(_Section):
    encoder: str
    stride: Literal[8, 16] = 16  # pixels to a cell; at 8 the encoder's last stage is dropped
    dilated: bool = False  # whether the stage after the cells' keeps their stride (Yu, Koltun and Funkhouser 2017)
    # Padded strides centre a ResNet's cell on its top left pixel. Skipping half a cell puts the maps where they belong.
    inset: Annotated[int, Field(ge=0, lt=16)] = 0
    depth: PositiveInt = 256  # D
    hidden: PositiveInt = 256  # P
    embedding: PositiveInt = 50  # M
    channel_reduction: PositiveInt = 2  # r; as in the paper, 1 means spatial attention alone
    inference: Literal["CI1", "CI2"] = "CI1"  # eq. 3 or eq. 4
    masked: bool = True  # whether training, too, chooses among a node's children only
    attention: PositiveInt = 64
    dropout: Share = 0.3
    drop_path: Share = 0.0  # stochastic depth in the encoder


class Schedule(_Section):
    rounds: PositiveInt = 10  # an interrupted run resumes from the end of a round
    steps_per_round: PositiveInt = 100
    batch: Annotated[int, Field(ge=2)] = 32
    learning_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.05
    validate_every: PositiveInt = 4


class ImageSchedule(Schedule):
    optimizer: Literal["adamw", "muon"] = "adamw"  # muon applies to convolutions
    compiled: bool = False  # on a GPU, by torch.compile, which needs Triton and a C compiler


class Augmentation(_Section):
    area: tuple[Area, Area] = (0.5, 1.0)  # of a crop, against the frame's
    tint: Share = 0.03  # the largest change in one colour channel
    normalise_last: bool = False  # whether contrast and colours are normalised after these changes, as in use
    # The share of images that get each of these:
    rotation: Chance = 0.0
    artefacts: Chance = 0.0  # ink marks, a ruler and a dark surround, each drawn apart
    compression: Chance = 0.0
    erasing: Chance = 0.0
    sharpness: Chance = 0.0  # blurred or sharpened

    @model_validator(mode="after")
    def _area_from_small_to_large(self) -> "Augmentation":
        if self.area[0] > self.area[1]:
            raise ValueError(f"expected the smaller area first, got {list(self.area)}")
        return self


class TeacherStage(ImageSchedule):
    model: str = "facebook/dinov2-small"  # on Hugging Face or in a folder: a DINOv2, a SigLIP, or timm/ and a CNN
    size: Annotated[int, Field(ge=14, le=2048)] = 224
    learning_rate: PositiveFloat = 1e-4
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 0.8  # a layer's learning rate, against the next one's
    drop_path: Share = 0.1
    frozen: list[str] = []  # these two as for the diagnosis network
    early_sizes: dict[Size, Share] = {}


class Distillation(_Section):
    teachers: list[TeacherStage] = []  # which are fine-tuned first
    bundles: list[str] = []  # exported models, which teach as they are
    weight: NonNegativeFloat = 1.0  # of the loss on the teachers' probabilities
    temperature: PositiveFloat = 2.0
    feature_weight: NonNegativeFloat = 2.0  # of the loss on their features, cell by cell
    flag_weight: NonNegativeFloat = 0.0  # of a loss on their odds of malignancy
    blended: Share = 0.5  # of the pictures
    patchwork: Chance = 0.0  # of the blends: those take some regions from each picture, and the rest overlay the two
    teachers_per_step: PositiveInt | None = None  # drawn at random, so that more teachers cost no more; by default, all
    one_view_each: bool = False  # a lone teacher then skips the second view, which halves its work
    start_share: Chance = 0.0  # of the bundles' mean weights, in a mean with the parent's that the student starts from

    @model_validator(mode="after")
    def _one_view_for_each(self) -> "Distillation":
        if not 1 <= (count := len(self.teachers) + len(self.bundles)) <= len(VIEWS):
            raise ValueError(f"expected 1 to {len(VIEWS)} teachers and bundles in all, got {count}")
        return self


class Probe(_Section):
    model: str = "facebook/dinov2-small"
    steps: Annotated[int, Field(ge=10, le=100_000)] = 700  # of each classifier on its features
    weight: NonNegativeFloat = 1.0  # of the loss on the probe's probabilities
    temperature: PositiveFloat = 2.0
    feature_weight: NonNegativeFloat = 2.0  # of the loss on its features


class DiagnosisStage(ImageSchedule):
    network: DiagnosisNetworkOptions
    augmentation: Augmentation = Augmentation()
    pretrained: bool = True
    frozen: list[str] = []  # the backbone's layers that keep their pretrained weights, such as layer1 or blocks.0
    early_sizes: dict[Size, Share] = {}  # a smaller image size, and the share of the run after which it ends
    glove: str | None = None  # a file in the data folder, to start the class embeddings from
    balance: Literal["leaves", "sources", "siblings"] = "leaves"  # leaves within each source; siblings is eq. 9
    distillation: Distillation | None = None
    probe: Probe | None = None
    noiseless: bool = False  # whether it learns as it will run: without dropout, and with its batch norms' statistics
    other_cameras: Chance = 0.0  # the share of its pictures, and not the teachers', that look as from another camera
    label_weight: NonNegativeFloat = 1.0  # of the loss on the labels' diagnoses
    hierarchical_weight: NonNegativeFloat = 1.0
    consistency_weight: NonNegativeFloat = 0.0  # of a loss on how two views of a picture differ; it doubles the work
    findings_weight: NonNegativeFloat = 0.0  # of a loss that has the features predict the findings too
    outline_weight: NonNegativeFloat = 0.0  # of a loss on attention that falls outside the lesion's outline
    parent_share: Share = 0.0  # of the parent's weights, in a mean with the trained ones
    settle_norms: bool = False  # whether batch norms end with the statistics of plain training images

    @property
    def start_share(self) -> float:
        return self.distillation.start_share if self.distillation else 0.0

    @model_validator(mode="after")
    def _something_to_learn_from(self) -> "DiagnosisStage":
        if not self.label_weight and self.distillation is None and self.probe is None:
            raise ValueError("with a label_weight of 0, only a teacher could teach the diagnoses, and there is none")
        return self


class JustifierOptions(_Section):
    width: PositiveInt = 64
    hidden: PositiveInt = 64
    embedding: PositiveInt = 32
    dropout: Share = 0.2


class JustifierStage(Schedule):
    network: JustifierOptions = JustifierOptions()
    learning_rate: PositiveFloat = 3e-3
    constraint_weight: NonNegativeFloat = 2.0  # α of Lee's eq. 16
    classifier_steps: PositiveInt = 300
    fixed_wording: bool = False  # one sentence for each set of findings, so that synonyms don't tie
    augmented_copies: Annotated[int, Field(ge=0, le=32)] = 0  # of each image, or a small data set is learnt by heart


class Recipe(_Section):
    format: Annotated[int, Field(ge=1, le=FORMAT)]
    name: str
    version: str
    intended_use: str
    parent: str | None = None  # a bundle to fine-tune
    data_sets: list[str] = Field(min_length=1)
    taxonomy: list[NodeEntry]
    lexicon: LexiconEntries | None = None
    size: Size = 224
    shades_of_gray: Annotated[float, Field(ge=1, le=32)] | None = 6.0
    stretch_contrast: bool = False
    folds: Annotated[int, Field(ge=1, le=10)] = 1
    sensitivity: Annotated[float, Field(gt=0, le=1)] = 0.95
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    diagnosis: DiagnosisStage
    justifier: JustifierStage | None = JustifierStage()

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(self.size, self.shades_of_gray, self.stretch_contrast)

    @property
    def teaching_bundles(self) -> list[str]:
        return self.diagnosis.distillation.bundles if self.diagnosis.distillation else []

    def with_teaching_bundles(self, bundles: list[str]) -> "Recipe":
        if self.diagnosis.distillation is None:
            return self
        distillation = self.diagnosis.distillation.model_copy(update={"bundles": bundles})
        return self.model_copy(update={"diagnosis": self.diagnosis.model_copy(update={"distillation": distillation})})

    def with_teachers_renamed(self, rename: Callable[[str], str]) -> "Recipe":
        """With another `model` for each teacher and the probe."""
        content = self.model_dump()
        stage = content["diagnosis"]
        for entry in filter(None, [stage["probe"], *(stage["distillation"] or {}).get("teachers", [])]):
            entry["model"] = rename(entry["model"])
        return Recipe.model_validate(content)

    @model_validator(mode="after")
    def _justifier_for_lexicon(self) -> "Recipe":
        if self.lexicon is not None and self.justifier is None:
            raise ValueError("a lexicon needs a justifier; for no sentence, leave both out")
        return self

    @model_validator(mode="after")
    def _parent_for_its_share(self) -> "Recipe":
        if self.diagnosis.parent_share and self.parent is None:
            raise ValueError("diagnosis.parent_share needs a parent")
        if self.diagnosis.start_share and (self.parent is None or not self.teaching_bundles):
            raise ValueError("diagnosis.distillation.start_share needs a parent and bundles")
        return self


def parse_recipe(content: dict[str, Any], origin: str, files: Mapping[str, Path] | None = None) -> Recipe:
    """`files` says which of its fields came from files of their own."""
    if isinstance(content.get("format"), int) and content["format"] > FORMAT:
        raise DataError(f"{origin} has recipe format {content['format']}; this xcad reads up to {FORMAT}. Upgrade xcad")
    try:
        return Recipe.model_validate(content)
    except ValidationError as error:
        faults = "; ".join(_fault(each["loc"], each["msg"], files or {}) for each in error.errors()[:5])
        raise DataError(f"{origin}: {faults}") from error


def _fault(place: Sequence[int | str], message: str, files: Mapping[str, Path]) -> str:
    field = ".".join(map(str, place))
    if file := files.get(field.partition(".")[0]):
        field = f"{field}, in {file}"
    return ": ".join(filter(None, (field, message.removeprefix("Value error, "))))
