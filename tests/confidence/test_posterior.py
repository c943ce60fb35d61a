import math
from dataclasses import replace

import pytest
import torch

from pdml.confidence.evidence import Classes, evidence_for
from pdml.confidence.posterior import USUAL_WEIGHTS, Posterior
from pdml.network.embeddings import Embeddings, Patches
from pdml.network.matching import PatchMatcher, PatchSet
from pdml.network.metric import Metric
from pdml.retrieval.reranking import patch_scores
from tests.confidence.literal import literal_posterior
from tests.support import random_embeddings, random_graph

POSTERIOR = Posterior(USUAL_WEIGHTS | {"bias": -1, "clarity": -2}, math.log(10.5), 0.01)
_ABSOLUTE = {k: v for k, v in POSTERIOR.weights.items() if not k.startswith(("score", "known"))}
FORMAT_2 = replace(POSTERIOR, weights=_ABSOLUTE)


def believe(metric, queries, gallery, labels, posterior=POSTERIOR, groups=None):
    classes = Classes.of(labels, gallery)
    return posterior(evidence_for(metric, queries, classes, groups))


@pytest.mark.parametrize("levels", [1, 3])
@pytest.mark.parametrize("labels", ["a", "aaa", "abacbbdaae"])
@pytest.mark.parametrize("posterior", [POSTERIOR, POSTERIOR.assuming(0.7), FORMAT_2])
def test_it_is_the_literal_posterior(levels, labels, posterior):
    graph = random_graph(levels, 8)
    queries, gallery = random_embeddings(4, levels, 8), random_embeddings(len(labels), levels, 8)
    belief = believe(graph.metric(), queries, gallery, list(labels), posterior)
    for row in range(4):
        expected, unknown = literal_posterior(posterior, graph, queries[row], gallery, labels)
        pairs = zip(belief.evidence.indices[row], belief.labels[row].tolist(), strict=True)
        found = {labels[index]: probability for index, probability in pairs if probability}
        assert found == pytest.approx(expected, rel=1e-3)
        assert belief.unknown[row].item() == pytest.approx(unknown, rel=1e-3)
        assert belief.confidence[row] == belief.labels[row, 0]


def test_leaving_a_group_out_is_taking_it_from_the_gallery():
    metric, items = random_graph(3, 8).metric(), random_embeddings(90, 3, 8)
    labels, groups = torch.arange(90) % 3, torch.arange(90) // 6
    together = believe(metric, items[:6], items, labels, groups=(groups[:6], groups))
    apart = believe(metric, items[:6], items[6:], labels[6:])
    torch.testing.assert_close(together.labels, apart.labels, rtol=1e-3, atol=1e-6)


def test_a_stored_posterior_still_weighs_only_the_fifty_nearest_images():
    items = Embeddings.from_vectors(torch.nn.functional.normalize(1 + torch.randn(121, 8)))
    gallery = items[1:][(items.vectors[1:] @ items.vectors[0]).argsort(descending=True)]
    labels = list("ab" * 25 + "c" * 70)
    belief = believe(Metric.euclidean(), items[0], gallery, labels, FORMAT_2)
    assert 0 < belief.labels[0, 2] < 1e-9
    assert believe(Metric.euclidean(), items[0], gallery, labels).labels[0, 2] > 1e-9


def test_a_sequences_evidence_is_its_photographs_mean_by_kappa():
    metric, classes = (
        random_graph(3, 8).metric(),
        Classes.of(list("abcabcdd"), random_embeddings(8, 3, 8)),
    )
    queries = replace(random_embeddings(3, 3, 8), kappa=torch.tensor([30.0, 5, 10]))
    alone = evidence_for(metric, queries, classes)
    together = evidence_for(metric, queries, classes, sequences=torch.tensor([0, 1, 0]))

    def by_class(evidence, name):
        return getattr(evidence, name).gather(1, classes.numbers[evidence.indices[:, :4]].argsort())

    for name in ("distances", "to_mean"):
        first, other, last = by_class(alone, name)
        expected = torch.stack([0.75 * first + 0.25 * last, other])
        torch.testing.assert_close(by_class(together, name), expected)


def test_matched_patches_are_evidence_where_the_global_distance_is_level():
    vectors = torch.nn.functional.normalize(1 + 0.3 * torch.randn(13, 16))
    descriptors = torch.randn(13, 36, 16)
    descriptors[0] = descriptors[7] + 0.5 * torch.randn(36, 16)
    grid = torch.cartesian_prod(torch.arange(6), torch.arange(6)).expand(13, -1, -1)
    patches = Patches.of(PatchSet(descriptors, grid).packed())
    items = replace(Embeddings.from_vectors(vectors), patches=patches)
    metric = replace(Metric.euclidean(), matcher=PatchMatcher(36, 6, 0.0, 0.5))
    belief = believe(metric, items[0], items[1:], range(1, 13), Posterior())
    rows = belief.evidence.indices[:, :12]
    expected = patch_scores(metric, items[0], items[1:], rows)[..., 1]
    torch.testing.assert_close(belief.evidence.patches[:, :12], expected, rtol=0, atol=2e-4)
    torch.testing.assert_close(
        belief.evidence.to_nearest[0, :12], vectors[1:][rows[0]] @ vectors[0]
    )
    plain = believe(Metric.euclidean(), items[0], items[1:], range(1, 13), Posterior())
    assert rows[0, 0] == 6 and belief.labels[0, 0] > 0.5 > 0.3 > plain.labels.max()


def test_chance_likeness_among_very_many_items_is_no_match():
    vectors = torch.nn.functional.normalize(torch.randn(200_020, 128))
    items = Embeddings.from_vectors(vectors)
    queries = Embeddings.concatenate([items[:20], items[20:22]])
    belief = believe(Metric.euclidean(), queries, items[20:], range(200_000), Posterior())
    assert belief.labels[:20].max() < 0.15 < 0.5 < belief.labels[20:, 0].min()


def test_items_without_labels_share_the_confidence_and_name_nothing():
    vectors = torch.nn.functional.normalize(torch.eye(1, 64) + 0.05 * torch.randn(6, 64))
    items, labels = Embeddings.from_vectors(vectors), ["a", "", None, "", ""]
    belief = believe(Metric.euclidean(), items[0], items[1:], None, Posterior())
    assert belief.labels.max() == 0
    assert belief.confidence > 0.8 > 0.4 > belief.log_probabilities.exp().max()
    mixed = believe(Metric.euclidean(), items[0], items[1:], labels, Posterior())
    assert (mixed.labels > 0).sum() == 1


@pytest.mark.parametrize("factor", [0.2, 5])
def test_a_strange_kappa_speaks_for_unknown_unless_the_gallery_shares_it(factor):
    items = Embeddings.from_vectors(
        torch.nn.functional.normalize(torch.eye(1, 8) + torch.eye(2, 8))
    )
    strange, posterior = (
        replace(items, kappa=factor * items.kappa),
        Posterior(USUAL_WEIGHTS, 0, 0.1),
    )
    assert believe(Metric.euclidean(), strange[0], items[1], ["a"], posterior).unknown > 0.9
    assert believe(Metric.euclidean(), strange[0], strange[1], ["a"], posterior).unknown < 0.1
