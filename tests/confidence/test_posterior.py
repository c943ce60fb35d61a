import math
from dataclasses import replace

import pytest
import torch

from pdml.confidence.evidence import Classes, evidence_for
from pdml.confidence.posterior import USUAL_WEIGHTS, Posterior
from pdml.network.embeddings import Embeddings
from pdml.network.metric import Metric
from tests.support import literal_posterior, random_embeddings, random_graph

POSTERIOR = Posterior(USUAL_WEIGHTS | {"bias": -1, "clarity": -2}, math.log(10.5), 0.01)


def believe(metric, queries, gallery, labels, posterior=POSTERIOR, groups=None):
    classes = Classes.of(labels, gallery)
    return posterior(evidence_for(metric, queries, classes, groups))


@pytest.mark.parametrize("levels", [1, 3])
@pytest.mark.parametrize("labels", ["a", "aaa", "abacbbdaae"])
@pytest.mark.parametrize("share", [None, 0.7])
def test_it_is_the_literal_posterior(levels, labels, share):
    graph, posterior = random_graph(levels, 8), POSTERIOR.assuming(share)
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


def test_chance_likeness_among_very_many_items_is_no_match():
    vectors = torch.nn.functional.normalize(torch.randn(200_020, 128))
    items = Embeddings.from_vectors(vectors)
    queries = Embeddings.concatenate([items[:20], items[20:22]])
    belief = believe(Metric.euclidean(), queries, items[20:], range(200_000), Posterior())
    assert belief.labels[:20].max() < 0.01 < 0.5 < belief.labels[20:, 0].min()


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
    strange, posterior = replace(items, kappa=factor * items.kappa), Posterior(kappa_mean=0)
    assert believe(Metric.euclidean(), strange[0], items[1], ["a"], posterior).unknown > 0.9
    assert believe(Metric.euclidean(), strange[0], strange[1], ["a"], posterior).unknown < 0.1
