"""xcad-serve, as a program sees it."""

import io
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from serving import PATIENCE, TOKEN, answer_on, encoded, environment, serving

from xcad.drawing import draw_lesion

DOCS = Path(__file__).parents[2] / "docs"
QUEUE, LIMIT = 4, 2 * 2**20
FORM = {"Content-Type": "multipart/form-data; boundary=edge"}
CLINICAL = ("malignancy", "diagnosis", "probabilities", "path", "findings", "sentence")
BLANK = encoded(np.zeros((200, 200, 3), np.uint8))
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


@pytest.fixture(scope="module")
def service():
    names = "--allow-host=Scope.example", "--allow-host=desk.example:8000"
    with serving(f"--queue={QUEUE}", "--max-upload=2", *names, token=TOKEN) as started:
        yield started
        assert started.stop()[1] == "", "no request, good or bad, may leave a line in the log"


@pytest.fixture(scope="module")
def jpeg(lesion):
    return encoded(lesion)


def form(*contents, name="lesion.jpg"):
    head = f'--edge\r\nContent-Disposition: form-data; name="image"; filename="{name}"\r\n\r\n'.encode()
    return b"".join(head + content + b"\r\n" for content in contents) + b"--edge--\r\n"


def untimed(fields):
    return fields | {"timings_ms": None}


def refused(answer):
    """The status and the code, of an answer that can't be taken for a diagnosis."""
    assert answer.json["status"] != "ok" and answer.json["reason"]["message"]
    assert all(answer.json[field] is None for field in CLINICAL)
    return answer.status, answer.json["reason"]["code"]


def test_the_answer_is_the_library_s(service, diagnoser, jpeg):
    expected = untimed(diagnoser.diagnose(jpeg).to_dict())
    answer = service.diagnose(jpeg)
    assert (answer.status, untimed(answer.json), answer.headers["Cache-Control"]) == (200, expected, "no-store")
    assert untimed(service.diagnose(iter([jpeg[:999], jpeg[999:]])).json) == expected
    assert untimed(service.diagnose(form(jpeg, name="病変.jpg"), headers=FORM).json) == expected | {"image": "病変.jpg"}


def test_an_error_is_what_xcad_infer_prints(service, command, tmp_path, jpeg):
    (tmp_path / "cut.jpg").write_bytes(jpeg[:5000])
    printed = json.loads(command("xcad-infer", "cut.jpg", "--json", "--backend=cpu", status=1, cwd=tmp_path).stdout)
    answer = service.diagnose(jpeg[:5000])
    assert (answer.status, untimed(answer.json)) == (422, untimed(printed) | {"image": None})


def test_maps_picture_and_report(service, diagnoser, jpeg):
    result, fields = diagnoser.diagnose(jpeg), service.diagnose(jpeg, "maps=true").json
    assert np.array_equal([step["attention"] for step in fields["path"]], [step.attention for step in result.path])
    assert np.array_equal(fields["pointing"], result.pointing)
    assert Image.open(io.BytesIO(service.diagnose(jpeg, "format=png").body)).format == "PNG"
    report = service.diagnose(form(jpeg, name="<b>.jpg"), "format=html", FORM).body.decode()
    assert result.sentence in report and "&lt;b&gt;.jpg" in report


def test_an_unsuitable_image_gets_no_200_unless_forced(service):
    for query in ("", "maps=true", "format=png"):
        assert refused(service.diagnose(BLANK, query)) == (422, "blank")
    report = service.diagnose(BLANK, "format=html")
    assert report.status == 422 and b"Not diagnosed" in report.body
    forced = service.diagnose(BLANK, "force=true")
    assert (forced.status, forced.json["warnings"][0]["code"]) == (200, "blank")


@pytest.mark.parametrize(
    ("body", "query", "headers", "expected"),
    [
        (b"", "", None, (400, "empty_file")),
        (b"lesion.jpg", "", None, (415, "not_an_image")),
        (b"x", "format=pdf", None, (400, "bad_request")),
        (b"x", "map=true", None, (400, "bad_request")),
        (b"x", "", FORM, (400, "bad_request")),
        (form(b"x"), "", {"Content-Type": "multipart/form-data"}, (400, "bad_request")),
        (form(b"x", b"y"), "", FORM, (400, "bad_request")),
        (form(b"x")[:-10], "", FORM, (400, "bad_request")),
    ],
)
def test_a_bad_request_gets_its_cause(service, body, query, headers, expected):
    assert refused(service.diagnose(body, query, headers)) == expected


@given(st.integers(0, len(form(b"x"))), st.binary(max_size=8), st.integers(0, 8))
def test_a_damaged_form_is_refused_cleanly(service, place, inserted, removed):
    body = form(b"x")[:place] + inserted + form(b"x")[place + removed :]
    assert refused(service.diagnose(body, headers=FORM))[0] in (400, 415)


def test_other_routes_and_methods(service):
    assert refused(service.get("/docs")) == refused(service.get("/capture")) == (404, "no_route")
    answer = service.get("/v1/diagnose")
    assert (refused(answer), answer.headers["Allow"]) == ((405, "wrong_method"), "POST")


def test_a_large_upload_is_refused_before_its_end(service):
    assert refused(service.diagnose(None, headers={"Content-Length": str(10**12)})) == (413, "too_large")
    for headers in ({}, FORM):
        endless = service.send("POST", "/v1/diagnose", None, headers | {"Transfer-Encoding": "chunked"})
        endless.send(b"%x\r\n" % 2**30 + form(bytes(LIMIT)))
        assert refused(answer_on(endless)) == (413, "too_large")
    assert refused(service.diagnose(bytes(4 * LIMIT))) == (413, "too_large")
    assert refused(service.diagnose(bytes(LIMIT))) == (415, "not_an_image")


def test_a_client_that_closes_after_each_request_gets_its_answers(service, jpeg):
    once, large = {"Connection": "close"}, bytes(16 * LIMIT)  # more than the sockets' buffers take
    assert refused(service.diagnose(large, headers=once)) == (413, "too_large")
    assert refused(service.diagnose(iter([large]), headers=once)) == (413, "too_large")
    assert refused(service.diagnose(large, headers=once | {"Authorization": None})) == (401, "bad_token")
    assert service.diagnose(jpeg, headers=once).status == 200
    with socket.create_connection(("127.0.0.1", service.port), PATIENCE) as silent:
        silent.sendall(b"POST /v1/diagnose HTTP/1.0\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n")
        assert b"bad_token" in silent.makefile("rb").read()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_form_is_not_spooled_to_disk(service, lesion):
    def written():
        return int(re.search(r"wchar: (\d+)", Path(f"/proc/{service.process.pid}/io").read_text())[1])

    body, before = form(encoded(lesion.repeat(2, axis=0), "BMP")), written()
    assert len(body) > 2**20 and service.diagnose(body, "force=true", FORM).status == 200
    assert written() - before < 2**18


def test_a_full_queue_says_so_and_recovers(service, jpeg):
    held = [service.start_upload(len(jpeg)) for _ in range(QUEUE)]
    answer = service.diagnose(jpeg)
    assert (refused(answer), answer.headers["Retry-After"]) == ((503, "busy"), "1")
    assert service.get("/healthz").status == 200
    for abandoned in held:
        abandoned.sock.shutdown(socket.SHUT_WR)
        assert abandoned.sock.recv(1) == b""
        abandoned.close()
    assert service.diagnose(jpeg).status == 200


def test_concurrent_answers_are_not_mixed_up(service, diagnoser):
    images = [encoded(draw_lesion(seed, (300, 225))[0]) for seed in range(3)]
    expected = [diagnoser.diagnose(image, force=True).probabilities for image in images]
    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(lambda image: service.diagnose(image, "force=true"), images * 4))
    assert [answer.json["probabilities"] for answer in answers] == expected * 4


def test_pages_elsewhere_are_refused(service):
    for host in ("elsewhere.example", "localhost.elsewhere.example", "127.0.0.1@elsewhere.example", ""):
        assert refused(service.get("/", {"Host": host})) == (403, "foreign_host")
    for origin in ("https://elsewhere.example", "null", "http://127.0.0.1:1"):
        assert refused(service.diagnose(b"x", headers={"Origin": origin})) == (403, "foreign_origin")
    for host in ("localhost:8000", "[::1]:8000", "scope.EXAMPLE", "desk.example:8000"):
        assert service.get("/v1/model", {"Host": host, "Origin": f"http://{host}"}).status == 200


@pytest.mark.parametrize("given", [None, TOKEN, f"Bearer {TOKEN}x", "Bearer \xe9"])
def test_only_the_page_s_files_and_the_health_check_need_no_token(service, given):
    headers = {"Authorization": given}
    assert refused(service.diagnose(b"x", headers=headers)) == (401, "bad_token")
    paths = ["/v1/model", "/openapi.json", "/capture", "/", "/page.js", "/healthz"]
    assert [service.get(path, headers).status for path in paths] == [401, 401, 401, 200, 200, 200]


def test_the_model_and_the_openapi_document(service, bundle, jpeg):
    model, document = service.get("/v1/model").json, service.get("/openapi.json").json
    assert (model["sha256"], model["limits"]["queue"]) == (bundle.sha256, QUEUE)
    assert set(document["paths"]) == {"/v1/diagnose", "/v1/model", "/healthz"}
    assert set(re.findall(r"#/components/schemas/(\w+)", json.dumps(document))) == {"Result"}

    def check(value, schema):
        kinds = {dict: "object", list: "array", str: "string", float: "number", int: "integer", bool: "boolean"}
        assert kinds.get(type(value), "null") in schema["type"]
        if isinstance(value, dict):
            assert value.keys() >= set(schema.get("required", ()))
            for name, item in value.items():
                check(item, schema.get("additionalProperties") or schema["properties"][name])
        elif isinstance(value, list):
            for item in value:
                check(item, schema["items"])

    for body in (jpeg, BLANK):
        check(service.diagnose(body, "maps=true").json, document["components"]["schemas"]["Result"])


def test_it_refuses_to_start_with_one_line(service, command):
    for option, token, status, cause in [
        (f"--port={service.port}", None, 1, "Choose another --port"),
        ("--host=0.0.0.0", None, 2, "needs a token"),
        ("--port=0", "short", 2, "at least 16"),
    ]:
        done = command("xcad-serve", option, status=status, env=environment(token), timeout=PATIENCE)
        assert cause in done.stderr and done.stderr.count("\n") == 1


def test_a_missing_extra_gets_one_line():
    code = "import sys; sys.modules['uvicorn'] = None; from xcad.commands.serve import main; main()"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, encoding="utf-8", timeout=PATIENCE)
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and '".[serve]"' in done.stderr


@posix_only
def test_sigterm_finishes_the_requests_in_hand(jpeg):
    with serving() as service:
        in_hand = service.start_upload(len(jpeg))
        service.process.terminate()
        with pytest.raises(ConnectionError):
            while service.get("/healthz").status == 200:
                time.sleep(0.05)
        in_hand.send(jpeg)
        assert answer_on(in_hand).json["status"] == "ok"
        assert (service.process.wait(PATIENCE), service.process.stderr.read()) == (0, "")


def test_a_broken_request_leaves_no_traceback_in_the_log():
    with serving() as service, socket.create_connection(("127.0.0.1", service.port), PATIENCE) as client:
        client.sendall(b"POST /v1/diagnose?a=1 HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\nno\r\n")
        assert client.recv(99).startswith(b"HTTP/1.1 400")
        assert "Traceback" not in service.stop()[1]


def test_a_stalled_upload_loses_its_place_and_a_lost_folder_ends_the_service(tmp_path):
    with serving("--queue=1", "--upload-timeout=1", "--watch", tmp_path) as service:
        for _ in range(2):
            assert refused(answer_on(service.start_upload(100))) == (408, "slow_upload")
        tmp_path.rmdir()
        assert service.process.wait(PATIENCE) == 1
        assert service.process.stderr.read() == "Error: the folder in --watch is gone, or can't be watched\n"


def test_the_documented_curl_line(service, lesion_file):
    curl = shutil.which("curl") or pytest.skip("needs curl on the PATH")
    (line,) = re.findall(r"^curl (.*)", (DOCS / "embedding.md").read_text(encoding="utf-8"), re.MULTILINE)
    arguments = line.replace("http://127.0.0.1:8000", service.url).split()
    done = subprocess.run([curl, *arguments, "--oauth2-bearer", TOKEN], cwd=lesion_file.parent, capture_output=True)
    assert (done.returncode, json.loads(done.stdout)["status"]) == (0, "ok")


def test_the_documented_client(service, diagnoser, lesion_file, tmp_path):
    if not (shutil.which("c++") and shutil.which("curl-config")):
        pytest.skip("needs a C++ compiler and libcurl's headers (Debian: g++ libcurl4-openssl-dev)")
    client = tmp_path / "client"
    subprocess.run(["c++", "-std=c++17", "-Wall", "-Werror", DOCS / "client.cpp", "-lcurl", "-o", client], check=True)

    def run(image):
        done = subprocess.run([client, service.url, image], capture_output=True, env=environment(TOKEN))
        return done.returncode, json.loads(done.stdout)["probabilities"]

    assert run(lesion_file) == (0, diagnoser.diagnose(lesion_file).probabilities)
    assert run(DOCS / "client.cpp") == (1, None)
