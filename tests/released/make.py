"""Store what a release writes, for later ones to open. With that release installed: make.py FOLDER [--no-int8]"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import xcad
from xcad.drawing import draw_lesion
from xcad_export.bundling import export_bundle
from xcad_training.recipe_files import load_recipe
from xcad_training.train import train

sys.path.append(str(Path(__file__).parents[1] / "pipeline"))
from drawn_data import write_data, write_recipe

out = Path(sys.argv[1])
out.mkdir()
with tempfile.TemporaryDirectory() as scratch:
    data = write_data(Path(scratch) / "data")
    checkpoint = train(load_recipe(write_recipe(out / "recipe.yaml")), data, Path(scratch) / "run")
    export_bundle(Path(shutil.copy(checkpoint, out)), data, out / "bundle", int8="--no-int8" not in sys.argv)
with xcad.Diagnoser(out / "bundle", "cpu", "fp32") as diagnoser:
    result = diagnoser.diagnose(draw_lesion()[0], channels="rgb", force=True)
(out / "result.json").write_text(json.dumps(result.to_dict()) + "\n")
