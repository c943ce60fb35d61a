"""The commands of docs/guide.md, word for word, on toybirds with tiny models."""

import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
from fastapi.testclient import TestClient
from PIL import Image

import pdml
from pdml.core.runtime import Runtime
from pdml.network.storage import save_network
from pdml.project.params import read_yaml
from pdml.sources.custom import list_custom
from pdml.sources.toybirds import draw_toybirds
from pdml.splitting.split import make_manifest
from pdml.training.fit import fit
from tests.support import CONVOLUTIONAL, ROOT, labels_in

TOKEN = "a-secret-for-the-tests"


def test_the_guide_goes_from_an_unlabelled_folder_to_a_retrained_model(
    model, tiny, run, tmp_path, monkeypatch
):
    birds = draw_toybirds(tmp_path / "drawn", species=12, images=6, seed=1)
    truth, answers = {}, []
    for number, (path, label) in enumerate(zip(birds["path"], birds["label"], strict=True)):
        name, image = f"{number}.jpg", Image.open(path)
        shots = {"inbox" if number % 6 else "later": image}
        if number % 2:  # the tiny model can tell a bird only from much the same view
            shots[f"queries/{label}"] = image.rotate(5, fillcolor="grey").crop((4, 0, 128, 120))
        for folder, shot in shots.items():
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
            shot.save(tmp_path / folder / name)
        truth[name] = label

    def use_the_page(app, *_):
        """In place of the server's loop: someone who knows the birds reviews them all."""
        client = TestClient(app, "http://127.0.0.1", headers={"Authorization": f"Bearer {TOKEN}"})
        assert client.get("/").is_success
        while (reply := client.post("/review/card", json={})).is_success and (card := reply.json()):
            label = truth[card["photographs"][0]["name"]]
            answers.append(card["label"] == label)
            choices = [{"key": card["key"], "label": label}]
            client.post("/review/decide", json={"choices": choices}).raise_for_status()

    def train():
        """In place of `dvc repro`, which tests/pipeline runs: train on the project's data."""
        listing = list_custom(Path(read_yaml(Path("params.yaml"))["dataset"]["path"]), tmp_path)
        assert listing["label"].tolist() == [truth[Path(path).name] for path in listing["path"]]
        manifest = make_manifest(listing, seed=0, test_share=0.17, validation_share=0.2)[0]
        params = tiny(CONVOLUTIONAL | {"train.min_steps": 40})
        network, _ = fit(manifest, params, Runtime(), tmp_path / "cache", tmp_path / "progress")
        save_network(network, Path("data/model"))

    monkeypatch.setenv("PDML_TOKEN", TOKEN)
    monkeypatch.setattr("pdml.model.model.pretrained_network", lambda: model.network)
    monkeypatch.setattr("pdml.server.run._run", use_the_page)
    monkeypatch.chdir(tmp_path)
    guide = (ROOT / "docs/guide.md").read_text(encoding="utf-8")
    for line in "".join(re.findall("```sh\n(.*?)```", guide, re.S)).splitlines():
        match shlex.split(line):
            case ["cd", folder]:
                monkeypatch.chdir(folder)
            case ["dvc", "repro"]:
                train()
                shutil.move(tmp_path / "later", tmp_path / "inbox")
            case ["pdml", *words]:
                run(*words, *(["--port", 0] if words[0] in ("review", "serve") else []))
            case _:
                raise AssertionError(f"this test cannot run {line!r}")

    stored = labels_in(Path("gallery"))
    assert len(stored) == 72 and all(truth[Path(path).name] == x for path, x in stored.items())
    identity = pdml.load_gallery("gallery", "cpu").model.identity
    assert identity == pdml.load("project/data/model", "cpu").identity != model.identity
    assert len(answers) == 72 and sum(answers) >= 8  # about 22, and 0 if nothing is answered
    table = pd.read_csv("answers.csv")
    right = table["label"] == [truth[Path(path).name] for path in table["query"]]
    assert len(table) == 36 and right.sum() >= 15  # about 29, where chance is 3
