import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_metric_learning.distances import CosineSimilarity
from pytorch_metric_learning.utils.accuracy_calculator import AccuracyCalculator
from pytorch_metric_learning.utils.inference import CustomKNN
from sklearn.metrics import average_precision_score
from torch.nn.functional import normalize

from pdml import PdmlError, retrieval_metrics
from pdml.evaluation.metrics import for_cosine
from pdml.network.embeddings import Embeddings
from pdml.network.metric import Metric
from pdml.retrieval.scores import query_scores
from pdml.retrieval.task import Task


def clustered(count=200, classes=30):
    labels = torch.randint(classes, (count,))
    return torch.randn(classes, 8)[labels] + torch.randn(count, 8), labels


@pytest.mark.parametrize("classes", [3, 30, 150])
def test_agrees_with_pytorch_metric_learning(classes):
    vectors, labels = clustered(classes=classes)
    names = {
        "precision_at_1": "recall@1",
        "r_precision": "r_precision",
        "mean_average_precision_at_r": "map@r",
    }
    knn = CustomKNN(CosineSimilarity())
    theirs = AccuracyCalculator(tuple(names), knn_func=knn, device=vectors.device).get_accuracy(
        vectors, labels
    )
    ours = retrieval_metrics(vectors, labels)
    assert {name: ours[key] for name, key in names.items()} == pytest.approx(theirs, abs=1e-6)


def test_map_at_1000_is_average_precision_in_a_smaller_gallery():
    vectors, labels = clustered(60, 4)
    similarities = normalize(vectors) @ normalize(vectors).T
    others = ~torch.eye(60, dtype=torch.bool)
    expected = [
        average_precision_score(labels[rest] == label, row[rest])
        for label, row, rest in zip(labels, similarities, others, strict=True)
    ]
    assert retrieval_metrics(vectors, labels)["map@1000"] == pytest.approx(np.mean(expected))


def test_a_query_is_excluded_by_identity():
    metrics = retrieval_metrics([[1.0, 0], [1, 0], [0, 1], [0, 1]], [0, 1, 0, 1], ks=(1, 3, 100))
    assert (metrics["recall@1"], metrics["recall@3"], metrics["recall@100"]) == (0, 1, 1)


def test_queries_without_a_match_are_left_out_and_counted():
    metrics = retrieval_metrics(np.array([[1, 0], [1, 0.1], [0, 1]]), ["007", "007", "7"])
    assert (metrics["recall@1"], metrics["unmatched_queries"], metrics["r_auroc"]) == (1, 1, None)
    with pytest.raises(PdmlError, match="no query has a match"):
        retrieval_metrics(torch.eye(3), [0, 1, 2])


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_non_finite_embeddings_are_refused(value):
    with pytest.raises(PdmlError, match="NaN or infinite"):
        retrieval_metrics(torch.tensor([[1, 0], [value, 1]]), [0, 0])


def test_a_zero_vector_is_no_ones_nearest():
    assert retrieval_metrics([[1.0, 0], [1, 3], [0, 0]], [0, 0, 1])["recall@1"] == 1


def test_nmi_and_switches():
    vectors, labels = torch.eye(4).repeat(5, 1) + 0.01 * torch.randn(20, 4), [0, 1, 2, 3] * 5
    assert retrieval_metrics(vectors, labels)["nmi"] == pytest.approx(1)
    off = retrieval_metrics(vectors, labels, map_at_1000=False, nmi=False)
    assert off["nmi"] is off["map@1000"] is None


def test_roles_and_sequences_decide_who_can_be_found():
    manifest = pd.DataFrame(
        {
            "label": ["a", "a", "b", "a", "a", "b"],
            "sequence": ["s", "s", "", "", "", ""],
            "is_query": [True, False, True, False, False, False],
            "is_gallery": [True, True, True, True, False, False],
        }
    )
    angles = torch.tensor([0, 0.1, 0.2, 0.3, 0.01, 0.21])
    items = for_cosine(torch.stack([angles.cos(), angles.sin()], dim=1))
    scores = query_scores(Metric.euclidean(), items, Task.of(manifest), depth=10)
    assert scores.to_dict("index") == {0: {"rank": 2, "r_precision": 0, "map@r": 0}}


def test_any_array_and_what_a_model_embeds_give_the_same_metrics():
    vectors, labels = torch.randn(30, 8), np.arange(30) % 5
    expected = retrieval_metrics(vectors, labels, nmi=False)
    items = Embeddings.from_raw(vectors[:, None], torch.empty(30, 0, 8))
    for form, names in [(vectors.numpy()[::-1], labels[::-1]), (items, list(labels))]:
        assert retrieval_metrics(form, names, nmi=False) == pytest.approx(expected)


@pytest.mark.parametrize("labels", [[1, 1, np.nan, np.nan], ["a", "a", np.nan, "b"], [None] * 4])
def test_a_missing_label_is_no_class(labels):
    with pytest.raises(PdmlError, match="is missing"):
        retrieval_metrics(torch.randn(4, 3), labels)


def test_queries_against_a_gallery():
    queries, gallery = torch.randn(40, 8), torch.randn(30, 8)
    labels, gallery_labels = torch.arange(40) % 8, torch.arange(30) % 6
    nearest = (queries @ torch.nn.functional.normalize(gallery).T).argmax(1)
    metrics = retrieval_metrics(queries, labels, gallery=gallery, gallery_labels=gallery_labels)
    assert metrics["unmatched_queries"] == 10
    assert metrics["recall@1"] == pytest.approx((gallery_labels[nearest] == labels).sum() / 30)
