import pytest
import torch

from pdml import retrieval_metrics
from pdml.confidence.posterior import Posterior
from pdml.evaluation.evaluate import evaluate_test_set
from pdml.images.manifest import rows_of
from pdml.retrieval.gain import paired_interval
from tests.support import random_embeddings, random_graph


def run(test, items, metric, untrained):
    return evaluate_test_set(
        test, items, untrained, metric, Posterior(), ks=[2], map_at_1000=False, nmi=False
    )


def recall(distances, labels):
    nearest = distances.detach().fill_diagonal_(torch.inf).argmin(1)
    return pytest.approx((labels.to_numpy()[nearest] == labels).mean())


def test_each_recall_is_that_of_its_own_distance(birds):
    items, metric = random_embeddings(len(birds), 3, 8), random_graph(3, 8).metric()
    untrained, labels = torch.randn(len(birds), 5), birds["label"]
    metrics = run(birds, items, metric, untrained).metrics
    nodes = (items.levels[:, None] - items.levels) ** 2
    p = metric.reliability(items.spreads[:, None] * items.spreads)
    weighted = nodes[:, :, 0].lerp(nodes[:, :, 1], p[:, :, 0]).lerp(nodes[:, :, 2], p[:, :, 1])
    assert metrics["recall@1"] == recall(metric.distance(items[:, None], items), labels)
    assert metrics["level2_recall@1"] == recall(nodes[:, :, 1].sum(2), labels)
    assert metrics["joined_recall@1"] == recall(nodes.sum((2, 3)), labels)
    assert metrics["weighted_recall@1"] == recall(weighted.sum(2), labels)
    assert metrics["untrained_map@r"] == retrieval_metrics(untrained, labels)["map@r"]
    assert metrics["nmi"] is metrics["map@1000"] is None


def test_one_level_also_gets_euclidean_recall(birds):
    items = random_embeddings(len(birds), 1, 4)
    raw = items.vectors * items.kappa.uniform_(1, 9)[:, None]
    metrics = run(birds, items, random_graph(1, 4).metric(), raw).metrics
    assert metrics["euclidean_recall@1"] == recall(torch.cdist(raw, raw), birds["label"])


def test_the_test_sets_name_follows_its_content_not_its_place(birds):
    test = rows_of(birds, "test")
    items, metric = random_embeddings(len(test), 1, 4), random_graph(1, 4).metric()
    moved, edited = test.assign(path="x/" + test["path"]), test.assign(sha256=test["sha256"][0])
    names = [run(t, items, metric, items.vectors).facts["test_set"] for t in (test, moved, edited)]
    assert names[0] == names[1] != names[2]


def test_the_gain_pairs_each_query_with_itself_under_the_untrained_backbone(birds):
    items, untrained = random_embeddings(len(birds), 1, 4), torch.randn(len(birds), 5)
    result, labels = run(birds, items, random_graph(1, 4).metric(), untrained), birds["label"]

    def hits(vectors):
        units = torch.nn.functional.normalize(vectors)
        nearest = (units @ units.T).fill_diagonal_(-2).argmax(1)
        return (labels.to_numpy()[nearest] == labels).astype(float)

    gain = result.facts["gain"]
    assert gain["recall@1"] == paired_interval(hits(items.vectors) - hits(untrained), labels)
    change = result.metrics["map@r"] - result.metrics["untrained_map@r"]
    assert gain["map@r"]["mean"] == pytest.approx(change, abs=1e-6)
    assert result.classes["mistakes"].sum() == result.facts["mistakes"]
