"""The patch scores and the re-ranking, against literal loops."""

import math
from dataclasses import replace

import pytest
import torch
from torch.nn.functional import normalize

from pdml import PdmlError
from pdml.explain.patches import MatchedPatches
from pdml.network.embeddings import Patches
from pdml.network.matching import NEARBY, PatchMatcher, PatchSet
from pdml.retrieval import reranking, search
from tests.support import random_embeddings, random_graph

COUNT, SIDE = 30, 7
MATCHER = PatchMatcher(COUNT, SIDE, appearance=0.2, geometry=0.5)


@pytest.fixture(autouse=True)
def in_float32(monkeypatch):
    monkeypatch.setenv("PDML_FLOAT32", "1")


def random_patches(images):
    """Noisy parts of one pattern, so that many matches agree."""
    numbers = torch.rand(images, SIDE**2).topk(COUNT).indices.sort().values
    descriptors = torch.randn(SIDE**2, 8)[numbers] + torch.rand(images, 1, 1) * torch.randn(
        images, COUNT, 8
    )
    positions = torch.stack([numbers % SIDE, numbers // SIDE], dim=2)
    return PatchSet(normalize(descriptors, dim=2), positions).packed()


def literal_scores(query, other):
    (own, places), (theirs, their_places) = (
        [field[0] for field in PatchSet.unpack(each[None], COUNT)] for each in (query, other)
    )
    places, strengths, moves = places.tolist(), [], []
    for i in range(COUNT):
        cosine, j = max((own[i] @ theirs[j], j) for j in range(COUNT))
        strengths.append(max(0, float(cosine)) ** 3)
        moves.append([b - a for a, b in zip(places[i], their_places[j].tolist(), strict=True)])
    total = 0
    for i in range(COUNT):
        for j in sorted(range(COUNT), key=lambda j: math.dist(places[i], places[j]))[
            1 : NEARBY + 1
        ]:
            total += strengths[i] * strengths[j] * (moves[i] == moves[j])
    return (sum(strengths) / COUNT) ** (1 / 3), (total / COUNT / NEARBY) ** (1 / 6)


def test_the_scores_are_the_literal_ones_and_1_for_the_image_itself():
    packed = random_patches(5)
    expected = torch.tensor([literal_scores(packed[0], other) for other in packed])
    torch.testing.assert_close(MATCHER.scores(packed[0], packed), expected)
    assert expected[0].tolist() == pytest.approx([1, 1], abs=1e-5)
    assert 0 < expected[1:].min() < expected[1:].max() < 1
    assert not MATCHER.scores(packed[0], torch.zeros_like(packed)).any()


def test_an_explanations_credits_add_up_to_what_the_patches_take_off_the_distance():
    packed = random_patches(2)
    distance = MATCHER.mix(torch.tensor([2.0]), MATCHER.scores(packed[0], packed[1:])).item()
    assert MatchedPatches.of(MATCHER, packed).credit == pytest.approx(2 - distance, abs=1e-5)


@pytest.mark.parametrize("levels", [1, 3])
def test_a_search_reranks_its_shortlist_and_reads_no_other_patches(levels, monkeypatch):
    for module in (reranking, search):
        monkeypatch.setattr(module, "SHORTLIST", 6)
    plain, packed, fetched = random_graph(levels, 8).metric(), random_patches(20), []
    metric, stored = replace(plain, matcher=MATCHER), Patches.of(packed)
    watched = Patches(stored.keys, lambda keys: fetched.extend(keys.tolist()) or packed[keys])
    items = random_embeddings(20, levels, 8)
    query, gallery = replace(items, patches=stored)[0], replace(items, patches=watched)
    found = search.search(metric, query, gallery, 9, (torch.tensor([0]), torch.arange(20)))

    distances = search.all_distances(plain, query, items)[0].tolist()
    nearest, expected = sorted(range(1, 20), key=distances.__getitem__)[:9], {}
    for rank, row in enumerate(nearest):
        appearance, geometry = literal_scores(packed[0], packed[row]) if rank < 6 else (0, 0)
        expected[row] = 0.3 * distances[row] + 0.4 * (1 - appearance) + 1.0 * (1 - geometry)
    assert found.indices[0].tolist() == sorted(expected, key=expected.get) != nearest
    assert found.distances[0].tolist() == pytest.approx(sorted(expected.values()), abs=1e-5)
    assert sorted(fetched) == sorted(nearest[:6])
    every_pair = search.all_distances(metric, query, gallery)
    torch.testing.assert_close(every_pair[0, found.indices[0, :6]], found.distances[0, :6])
    with pytest.raises(PdmlError, match="have none"):
        search.search(metric, query, items, 1)
