"""The views of a result: report, index, picture, terminal and CSV, for the shipped model and for others."""

import copy
import csv
import os
import re
import shutil
import subprocess
from contextlib import closing
from dataclasses import replace
from datetime import datetime, timezone
from html.parser import HTMLParser
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from xcad.phrases import RESEARCH_NOTICE
from xcad.picture import explanation
from xcad.result import Diagnosis, Malignancy, Notice, Step
from xcad.spreadsheet import Spreadsheet
from xcad.taxonomy import Taxonomy
from xcad.terminal import describe

TIME = datetime(2030, 1, 2, 3, 4, 5, tzinfo=timezone.utc)
MARKUP = '"><script>&amp;'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.text = [], [], ""
        self.feed(re.sub(r"<head>.*?</style>", "", html, count=1, flags=re.DOTALL))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def report():
    pytest.importorskip("jinja2")
    return pytest.importorskip("xcad.report")


@pytest.fixture(scope="module")
def result(diagnoser, lesion):
    return diagnoser.diagnose(lesion, channels="rgb")


def ending_at(result, taxonomy, leaf):
    """The result, as if a model with this taxonomy had chosen this leaf."""
    nodes = [taxonomy.nodes[node] for node in taxonomy.path(leaf)]
    others = 0.4 / (len(taxonomy.codes) - 1)
    return replace(
        result,
        diagnosis=Diagnosis(nodes[-1].code, nodes[-1].name, 0.6),
        probabilities=dict.fromkeys(taxonomy.codes, others) | {nodes[-1].code: 0.6},
        path=tuple(Step(node.code, node.name, 0.6, 0.6, result.path[0].attention) for node in nodes),
    )


def plain_model(result, bundle, names):
    """A result and a bundle with one level, no flag and no justifier."""
    bundle = copy.copy(bundle)
    bundle.taxonomy, bundle.threshold = Taxonomy([{"code": name, "name": name} for name in names]), None
    bundle.manifest = bundle.manifest | {"intended_use": "Research."}
    result = ending_at(result, bundle.taxonomy, bundle.taxonomy.leaves[-1])
    return replace(result, malignancy=None, sentence=None, pointing=None, findings=(), warnings=()), bundle


def table_of(path, codes, results):
    with closing(Spreadsheet(path, codes)) as spreadsheet:
        for result in results:
            spreadsheet.add(result, None, TIME)
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("flagged", [True, False])
def test_the_report_holds_everything_and_loads_nothing(report, result, lesion, bundle, flagged):
    result = replace(result, malignancy=Malignancy(0.3, 0.3, flagged), warnings=(Notice("blurred", "It is blurred."),))
    page = Page(report.report_html(result, lesion, bundle, f"病変{MARKUP}\u202e\udcfc.jpg", f"id{MARKUP}", TIME))
    flag = "Flagged as possibly malignant" if flagged else "Not flagged"
    assert page.text.index(flag) < page.text.index(result.diagnosis.name)
    assert flagged or "does not exclude cancer" in page.text
    expected = [f"病変{MARKUP}\\u202e\\udcfc.jpg", f"id{MARKUP}", "2030-01-02 03:04:05", "It is blurred."]
    expected += [result.sentence, bundle.version, bundle.manifest["intended_use"], RESEARCH_NOTICE]
    assert all(text in page.text for text in expected + [node.name for node in bundle.taxonomy.nodes])
    assert len(page.addresses) == len(result.path) + 2 and "script" not in page.tags
    assert all(address.startswith("data:image/") for address in page.addresses)


def test_a_report_without_a_diagnosis_says_only_why(report, diagnoser, bundle):
    blank = np.zeros((100, 100, 3), np.uint8)
    result = diagnoser.diagnose(blank, channels="rgb")
    text = Page(report.report_html(result, blank, bundle, None, None, TIME)).text
    assert "Not diagnosed" in text and result.reason.message in text
    assert "flagged" not in text.lower() and "None" not in text


def test_html_for_a_model_with_no_flag_and_no_sentence(report, result, lesion, bundle):
    from xcad.report.index import entry_for, index_html

    result, bundle = plain_model(result, bundle, ["cyst", MARKUP])
    index = "".join(index_html([entry_for(result, None)], bundle, TIME))
    for page in map(Page, [report.report_html(result, lesion, bundle, None, None, TIME), index]):
        assert MARKUP in page.text and "script" not in page.tags
        assert not re.search("flag|skin|None|Description", page.text, re.IGNORECASE)


def test_other_views_for_a_model_with_no_flag_and_no_sentence(result, lesion, bundle, tmp_path):
    result, bundle = plain_model(result, bundle, ["status", "=kyste\x1b"])
    assert "Diagnosis: =kyste\\x1b, 60%" in describe(result, bundle.taxonomy, False).splitlines()[0]
    assert np.asarray(explanation(result, lesion, None)).std() > 30
    (row,) = table_of(tmp_path / "table.csv", bundle.taxonomy.codes, [result])
    assert (row["flagged"], row["status"], row["class_status"], row["'=kyste\x1b"]) == ("", "ok", "0.4", "0.6")


@given(st.text("=+-@ \t\n\r\",;'a1病", min_size=1, max_size=6))
@example("=1+1.jpg")
@example("00123")
def test_a_name_stays_text_in_a_spreadsheet(result, bundle, tmp_path, name):
    (row,) = table_of(tmp_path / "table.csv", bundle.taxonomy.codes, [replace(result, image=name)])
    assert row["image"] in (name, f"'{name}")
    assert not row["image"].lstrip().startswith(tuple("=+-@")) and not row["image"].isdigit()


def test_the_index_lists_the_undiagnosed_then_the_most_suspicious(report, result, bundle):
    from xcad.report.index import entry_for, index_html

    names = {"a #1?.jpg": 0.1, "javascript:b%20.jpg": 0.9, f"病変/{MARKUP}.jpg": 0.5}
    results = [replace(result, image=name, malignancy=Malignancy(s, 0.3, s > 0.3)) for name, s in names.items()]
    entries = [entry_for(result, result.image) for result in results]
    for status in ("unsuitable", "error"):
        none = {"malignancy": None, "diagnosis": None, "reason": Notice("why", f"Because {status}.")}
        entries.append(entry_for(replace(result, status=status, **none), None))
    page = Page("".join(index_html(entries, bundle, TIME)))
    ranked = sorted(names, key=names.get, reverse=True)
    places = [page.text.index(text) for text in ["Because unsuitable.", "Because error.", *ranked]]
    assert places == sorted(places) and "script" not in page.tags
    assert [unquote(urlsplit(address).path) for address in page.addresses] == ranked


@pytest.mark.parametrize(("case", "paper"), [("crowded", "A4"), ("crowded", "Letter"), ("many classes", "Letter")])
def test_the_report_prints_on_one_page(report, result, lesion, bundle, tmp_path, paper, case):
    chromium = shutil.which("chromium") or pytest.skip("needs chromium on the PATH")
    if case == "crowded":
        longest = max(bundle.taxonomy.leaves, key=lambda leaf: len(bundle.taxonomy.nodes[leaf].name))
        result, photograph = ending_at(result, bundle.taxonomy, longest), lesion.transpose(1, 0, 2)
    else:
        result, bundle = plain_model(result, bundle, [f"a long name for the condition number {n}" for n in range(60)])
        photograph = lesion[:, :450]
    warning = Notice("long", "The picture is doubtful in a way that takes more than one line to explain. " * 2)
    result = replace(result, warnings=(warning,) * 5)
    html = report.report_html(result, photograph, bundle, "folder/" * 10 + "W" * 240 + ".jpg", "8" * 64, TIME)
    html = html.replace("</style>", f"@page {{ size: {paper} }}</style>")
    (tmp_path / "report.html").write_text(html, encoding="utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --user-data-dir=profile --no-pdf-header-footer --print-to-pdf=report.pdf"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " --no-sandbox"  # Chromium won't start as root without it
    subprocess.run([chromium, *flags.split(), "report.html"], cwd=tmp_path, check=True, capture_output=True)
    widths = re.findall(rb"/MediaBox \[0 0 ([\d.]+)", (tmp_path / "report.pdf").read_bytes())
    assert list(map(float, widths)) == [pytest.approx({"A4": 595, "Letter": 612}[paper], abs=2)]
