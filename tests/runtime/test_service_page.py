"""The clinician's page, in headless Chromium."""

import base64
import os
import shutil
import time
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
from serving import PATIENCE, TOKEN, answer_on, encoded, serving
from test_report import plain_model

webdriver = pytest.importorskip("selenium.webdriver")

FLAGS = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
GIVE = """
const [kind, files] = arguments, transfer = new DataTransfer();
const bytes = text => Uint8Array.from(atob(text), letter => letter.charCodeAt(0));
for (const [name, text] of files) transfer.items.add(new File([bytes(text)], name));
document.body.dispatchEvent(kind === "drop"
  ? new DragEvent("drop", {dataTransfer: transfer, bubbles: true})
  : new ClipboardEvent("paste", {clipboardData: transfer, bubbles: true}));
return document.getElementById("result").childElementCount;
"""
# The next upload's answer is held back until `release()`, and arrives even if the page has given it up.
HOLD = """
const [html] = arguments, real = fetch;
window.fetch = async (address, options) => {
  if (options.method !== "POST") return real(address, options);
  window.fetch = real;
  const response = await real(address, {...options, signal: null}), text = html ?? await response.text();
  response.text = async () => text;
  await new Promise(resolve => window.release = resolve);
  return response;
};
window.release = null;
"""


class Page:
    def __init__(self, browser):
        self.browser, self.run = browser, browser.execute_script

    def open(self, service):
        self.browser.get(service.url)

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def text(self, selector="#result"):
        return self.run("const e = document.querySelector(arguments[0]); return e.hidden ? '' : e.innerText", selector)

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, self.text("body")
            time.sleep(0.1)

    def wait_for(self, text, selector="#result"):
        self.until(lambda: text in self.text(selector))

    def give(self, kind, files):
        """How many results are on the page just after the drop or paste."""
        return self.run(GIVE, kind, [[name, base64.b64encode(content).decode()] for name, content in files.items()])

    def press(self, *keys):
        webdriver.ActionChains(self.browser, duration=0).send_keys(*keys).perform()

    def screenshot(self, name):
        if folder := os.environ.get("XCAD_SCREENSHOTS"):
            self.browser.save_screenshot(Path(folder, f"{name}.png"))


@pytest.fixture(scope="module")
def browser():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0  # Chromium won't start as root with its sandbox
    for flag in [*FLAGS.split(), "--disable-component-update", "--window-size=1280,1200", *["--no-sandbox"] * as_root]:
        options.add_argument(flag)
    # Given the driver's path, Selenium doesn't run its manager, which downloads browsers and reports usage.
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as started:
        yield started


@pytest.fixture(scope="module")
def service():
    with serving() as started:
        yield started


@pytest.fixture
def page(browser, service):
    page = Page(browser)
    page.open(service)
    page.wait_for("Ready", "#status")
    return page


def test_a_result_and_its_maps_by_keyboard(page, service, diagnoser, lesion_file):
    result, keys = diagnoser.diagnose(lesion_file), webdriver.Keys
    page.screenshot("welcome")
    page.find("#file").send_keys(str(lesion_file))
    page.wait_for(result.sentence)
    flag = "Flagged as possibly malignant" if result.malignancy.flagged else "Not flagged"
    assert page.text(".headline") == flag and not page.find(".overlay").is_displayed()

    page.press(keys.TAB * 4)  # past the toolbar's three buttons
    for number, step in enumerate(result.path, 1):
        assert page.browser.switch_to.active_element.text == step.name
        page.press(keys.ENTER, keys.TAB)
        thumbnail = page.find(f".maps figure:nth-child({number}) img")
        assert page.find(".overlay").get_attribute("src") == thumbnail.get_attribute("src")
    assert page.find(".overlay").rect == page.find(".stage img").rect
    page.screenshot("result")
    page.find(".controls input").send_keys(keys.HOME, keys.RIGHT)
    assert page.find(".overlay").value_of_css_property("opacity") == "0.05"
    loaded = page.run("return performance.getEntriesByType('resource').map(entry => entry.name)")
    assert loaded and all(address.startswith(service.url) for address in loaded)

    page.run("window.print = () => window.printed = true")
    page.find("#print").click()
    paper = base64.b64decode(page.browser.execute_cdp_cmd("Page.printToPDF", {})["data"])
    assert page.run("return window.printed") and paper.count(b"/MediaBox") == 1
    if folder := os.environ.get("XCAD_SCREENSHOTS"):
        Path(folder, "printed.pdf").write_bytes(paper)


def test_formats_that_browsers_lack_and_names_that_look_like_markup(page, lesion):
    from dicom_files import dicom

    files = {"<img src=x>.tif": encoded(lesion, "TIFF"), "<i>.dcm": dicom(lesion, PatientID="<u>7</u>")}
    for kind, (name, content) in zip(("paste", "drop"), files.items(), strict=True):
        assert page.give(kind, {name: content}) == 0
        page.wait_for(name)
        assert name in page.text("#status")
        page.until(lambda: page.find(".stage img").get_property("naturalWidth") == lesion.shape[1])
    assert "<u>7</u>" in page.text()
    pytest.importorskip("pi_heif")
    page.find("#file").send_keys(str(Path(__file__).parent / "heic" / "plain.heic"))
    page.wait_for("plain.heic")
    page.until(lambda: page.find(".evidence img").get_property("naturalWidth") > 0)


def test_refusals_replace_the_result(page):
    page.give("drop", {"dark.jpg": encoded(np.zeros((200, 200, 3), np.uint8))})
    page.wait_for("blank or nearly black")
    page.screenshot("unsuitable")
    page.find("#offer").click()
    page.wait_for("Top diagnosis")
    assert "blank or nearly black" in page.text(".warnings")
    notes, two = {"notes.txt": b"words"}, {"a": b"a", "b": b"b"}
    for files, cause in [(notes, "Not a whole JPEG"), (two, "one image"), ({}, "text or a link"), (notes, "notes.txt")]:
        page.give("drop", files)
        page.wait_for(cause)
        assert "diagnosis" not in page.text() and not page.find("#print").is_enabled()


def test_a_late_answer_is_dropped(page, lesion):
    page.run(HOLD, None)
    page.give("drop", {"first.jpg": encoded(lesion)})
    page.until(lambda: page.run("return window.release !== null"))
    page.give("drop", {"second.jpg": encoded(lesion)})
    page.wait_for("second.jpg")
    page.browser.execute_async_script("release(); setTimeout(arguments[0])")
    assert "second.jpg" in page.text() and "first.jpg" not in page.text("body")


def test_a_model_with_one_level_and_no_flag_on_a_tablet(page, diagnoser, bundle, lesion):
    from xcad.report import report_html

    result, plain = plain_model(diagnoser.diagnose(lesion, channels="rgb"), bundle, ["cyst", "<b>mass"])
    page.run(HOLD, report_html(result, lesion[:, 100:450, [1, 1, 1]], plain, "crop.png", None, datetime.now()))
    tablet = {"width": 768, "height": 1024, "deviceScaleFactor": 1, "mobile": True}
    page.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", tablet)
    page.give("drop", {"crop.png": encoded(lesion)})
    page.until(lambda: page.run("return window.release !== null"))
    page.run("release()")
    page.wait_for("crop.png")
    page.find(".tree .taken").click()
    page.screenshot("tablet")
    assert page.text(".showing") == "Step 1: <b>mass, 60%" and page.find(".overlay").is_displayed()
    assert page.run("return document.documentElement.scrollWidth") <= 768
    assert min(page.find(name).rect["height"] for name in ("#choose", ".tree .taken", ".controls input")) >= 44
    page.browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_watching_behind_a_token(browser, lesion, tmp_path):
    page, jpeg = Page(browser), encoded(lesion)
    with serving("--watch", tmp_path, token=TOKEN) as service:
        page.open(service)
        page.wait_for("needs its token", "#login")
        page.press("wrong", webdriver.Keys.ENTER)
        page.wait_for("refused", "#status")
        page.press(TOKEN, webdriver.Keys.ENTER)
        page.wait_for("Waiting for the next capture", "#status")
        (tmp_path / "first.jpg").write_bytes(jpeg)
        page.wait_for("first.jpg")

        (tmp_path / "unfinished.jpg").write_bytes(jpeg[:5000])
        page.wait_for("unfinished.jpg", "#status")
        assert "first.jpg" not in page.text("body") and "Top diagnosis" not in page.text("body")
        (tmp_path / "third.jpg").write_bytes(jpeg)
        page.wait_for("third.jpg")
        assert answer_on(service.send("POST", "/capture?id=earlier")).json["reason"]["code"] == "superseded"

        page.open(service)
        page.wait_for("Show the last capture", "#offer")
        assert page.text() == ""
        page.find("#offer").click()
        page.wait_for("Top diagnosis")

        assert service.stop()[1] == ""
        page.wait_for("No connection", "#lost")
        page.screenshot("lost")
        assert "Top diagnosis" not in page.text("body") and ".jpg" not in page.text("body")


def test_an_open_page_follows_a_service_that_starts_again(browser, lesion, tmp_path):
    page = Page(browser)
    with serving() as first:
        page.open(first)
        page.give("drop", {"earlier.jpg": encoded(lesion)})
        page.wait_for("Top diagnosis")
    options = f"--port={first.port}", "--model=breast-mass", "--watch", tmp_path
    with serving(*options):
        page.wait_for("Waiting for the next capture", "#status")
        assert page.text("#model").startswith("breast-mass") and page.text() == ""
    with serving(*options, token=TOKEN):
        page.wait_for("needs its token", "#login")
        page.press("wrong", webdriver.Keys.ENTER)
        page.wait_for("refused", "#status")
