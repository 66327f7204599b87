import re
import runpy
import shutil
from pathlib import Path

import numpy as np

import xcad

DOCS = Path(__file__).parents[2] / "docs"


def test_the_embedding_examples_run(tmp_path, monkeypatch, capsys, diagnoser):
    shutil.copy(DOCS / "synthetic-lesion.jpg", tmp_path / "lesion.jpg")
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / "embedding.md").read_text(encoding="utf-8"), re.DOTALL)
    Path("example.py").write_text("\n".join(blocks), encoding="utf-8")
    runpy.run_path("example.py")
    assert diagnoser.diagnose("lesion.jpg").diagnosis.name in capsys.readouterr().out


def test_the_example_is_the_project_s_own_drawing(lesion):
    assert np.abs(xcad.load_image(DOCS / "synthetic-lesion.jpg") - lesion.astype(int)).mean() < 2


def test_every_code_is_documented():
    source = "".join(path.read_text(encoding="utf-8") for path in Path(xcad.__file__).parent.rglob("*.py"))
    patterns = [r'code = "(\w+)"', r'Notice\(\s*"(\w+)"', r'Error\((?:[^()]|\([^()]*\))*,\s+"([a-z_]+)",?\s*\)']
    codes = {code for pattern in patterns for code in re.findall(pattern, source)}
    documented = set(re.findall(r"`(\w+)`", "".join(page.read_text(encoding="utf-8") for page in DOCS.glob("*.md"))))
    assert {"blank", "non_finite", "missing_file"} <= codes <= documented
