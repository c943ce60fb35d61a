import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from pdml.server.app import MAX_UPLOAD
from tests.support import ROOT

TOKEN = "a-secret-for-the-tests"


@pytest.fixture
def client(serve, folder):
    with httpx.Client(base_url=serve(folder), trust_env=False, timeout=60) as client:
        yield client


def search(client, path, query=""):
    return client.post(f"/search{query}", files={"image": (str(path), path.read_bytes())})


def test_the_server_answers_as_the_command_and_the_model_do(client, photos, folder, run, model):
    a, b = photos / "a/000.jpg", photos / "b/000.jpg"
    assert [search(client, a).json()] == json.loads(run("search", a, "--gallery", folder, "--json"))
    why, expected = explain(client, a, b), model.explain(a, b)
    assert (why["distance"], why["summary"]) == (pytest.approx(expected.distance), expected.summary)
    assert [tuple(part["b"]) for part in why["parts"]] == [part.b for part in expected.parts]
    number = search(client, b, "?ids=true").json()["matches"][0]["id"]
    assert (
        client.post("/explain", files={"a": a.read_bytes()}, data={"match": number}).json() == why
    )
    assert set(client.get("/openapi.json").json()["paths"]) >= {"/search", "/explain", "/health"}
    assert "https://" not in client.get("/docs").text


def explain(client, a, b):
    return client.post("/explain", files={"a": a.read_bytes(), "b": b.read_bytes()}).json()


def test_sixteen_clients_get_what_they_would_get_alone(client, photos):
    paths = sorted(photos.glob("*/*"))

    def ask(number):
        a, b = paths[number % 12], paths[number % 5]
        return explain(client, a, b) if number % 2 else search(client, a).json()

    alone = list(map(ask, range(32)))
    assert all("detail" not in each for each in alone)
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(ask, range(32))) == alone


def test_it_follows_the_gallery_without_a_restart(client, photos, folder, birds, run):
    old = search(client, photos / "a/000.jpg", "?ids=true").json()["matches"][0]["id"]
    assert client.get(f"/images/{old}").content.startswith(b"\xff\xd8")
    (photos / "c").mkdir()
    shutil.copy(birds["path"].iloc[-1], photos / "c/new.jpg")
    run("index", photos, "--out", folder)
    assert search(client, photos / "c/new.jpg").json()["matches"][0]["label"] == "c"
    run("remove", photos / "a", "--gallery", folder)
    assert client.get(f"/images/{old}").status_code == 404
    run("remove", photos, "--gallery", folder)
    assert search(client, photos / "c/new.jpg").status_code == 503
    run("index", photos, "--out", folder)
    assert search(client, photos / "c/new.jpg").status_code == 200


def test_bad_requests_get_a_4xx(client, photos):
    image = photos / "a/000.jpg"
    refused = client.post("/search", files={"image": b"not a picture"})
    assert refused.status_code == 422 and "not an image" in refused.json()["detail"]
    assert client.post("/search", files={"image": bytes(MAX_UPLOAD)}).status_code == 413
    assert client.post("/search", data={"image": str(image)}).status_code == 422
    assert client.post("/explain", files={"a": image.read_bytes()}).status_code == 422
    assert search(client, image, "?k=0").status_code == 422
    for name in (image, "..%2Fgallery.sqlite", 10**30):
        assert client.get(f"/images/{name}").status_code in (404, 422)
    assert search(client, image).status_code == 200


def test_other_names_and_other_sites_are_refused(client):
    assert client.get("/health", headers={"Host": "localhost:1"}).status_code == 200
    assert client.get("/health", headers={"Host": "example.test"}).status_code == 400
    assert client.get("/images/1", headers={"Origin": "http://example.test"}).status_code == 403


def test_a_token_guards_all_that_shows_the_gallery(serve, folder, photos, run):
    run("serve", "--gallery", folder, "--host", "192.0.2.1", fails="needs a token")
    run("serve", "--gallery", folder, "--token", "short", fails="at least 16")
    with httpx.Client(base_url=serve(folder, TOKEN), trust_env=False) as client:
        for token, status in [("", 401), (f"Bearer {TOKEN}x", 401), (f"Bearer {TOKEN}", 200)]:
            client.headers["Authorization"] = token
            assert search(client, photos / "a/000.jpg").status_code == status
            assert client.get("/images/1").status_code == status
            assert client.get("/health").status_code == 200


def test_the_command_listens_on_loopback(folder):
    words = ["-c", "import pdml.cli; pdml.cli.main()", "serve", "--gallery", folder, "--port", "0"]
    with subprocess.Popen([sys.executable, *words], cwd=ROOT, stderr=subprocess.PIPE) as server:
        try:
            address = server.stderr.readline().decode().split()[1].rstrip(",")
            assert address.startswith("http://127.0.0.1:")
            assert "Drop a photograph" in httpx.get(address, trust_env=False, timeout=30).text
        finally:
            server.terminate()
