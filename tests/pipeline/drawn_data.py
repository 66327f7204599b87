"""A small data set of drawn lesions in HAM10000's layout, and a recipe that learns it in seconds."""

import yaml
from PIL import Image

from xcad.drawing import draw_lesion
from xcad_training.measurements import VALUES
from xcad_training.recipe_files import load_recipe

COLOURS = {
    "mel": (35, 25, 25),
    "nv": (150, 100, 60),
    "bcc": (215, 110, 130),
    "akiec": (215, 170, 60),
    "bkl": (110, 125, 90),
    "df": (90, 110, 170),
    "vasc": (160, 20, 40),
}
SPLITS = ["train"] * 6 + ["val"] * 2 + ["test"] * 2


def write_data(root):
    folder = root / "ham10000"
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True)
    metadata, splits = ["lesion_id,image_id,dx"], ["image_id,lesion_id,split"]
    for number, (label, split) in enumerate((label, split) for label in COLOURS for split in SPLITS):
        name = f"DRAWN_{number:03}"
        picture, outline = draw_lesion(number, (128, 96), COLOURS[label])
        Image.fromarray(picture).save(folder / "images" / f"{name}.jpg", quality=95)
        Image.fromarray(outline).save(folder / "masks" / f"{name}_segmentation.png")
        metadata.append(f"L{number},{name},{label}")
        splits.append(f"{name},L{number},{split}")
    (folder / "HAM10000_metadata.csv").write_text("\n".join(metadata) + "\n")
    (folder / "splits.csv").write_text("\n".join(splits) + "\n")
    return root


def measurable_lexicon():
    """The shipped one without the dermoscopic structures, for which drawings have no labels."""
    lexicon = load_recipe("dermoscopy").lexicon.model_dump()
    templates = [
        "the lesion is {main colour}, with {symmetry}, {border} and {colours}; {verdict} {diagnosis}.",
        "{verdict} {diagnosis} for this {main colour} lesion with {border}, {symmetry} and {colours}.",
    ]
    return lexicon | {"templates": templates, "attributes": {name: lexicon["attributes"][name] for name in VALUES}}


def write_recipe(path, **changes):
    schedule = {"rounds": 2, "steps_per_round": 40, "batch": 16, "learning_rate": 0.005}
    network = {"encoder": "test_resnet", "depth": 32, "hidden": 32, "embedding": 8, "attention": 8, "dropout": 0.1}
    recipe = {
        "format": 1,
        "name": "tiny",
        "version": "0",
        "intended_use": "Tests.",
        "data_sets": ["ham10000"],
        "taxonomy": "isic2018-t3",
        "lexicon": measurable_lexicon(),
        "size": 64,
        "diagnosis": {**schedule, "network": network, "pretrained": False},
        "justifier": {
            **schedule,
            "steps_per_round": 15,
            "classifier_steps": 60,
            "network": {"width": 16, "hidden": 24},
        },
    }
    path.write_text(yaml.safe_dump(recipe | changes, sort_keys=False))
    return path
