"""The documented posterior, for one query and one label at a time."""

import math
from itertools import combinations
from statistics import mean, median_low

import torch
from torch.nn.functional import normalize

from tests.support import literal_distance


@torch.no_grad()
def literal_posterior(posterior, graph, query, gallery, labels):
    """Each label's probability, and that of "unknown"."""
    w, own, signals, vectors = posterior.weights, (query.levels[0], query.spreads[0]), {}, {}
    for label in set(labels):
        members = gallery[[row for row, each in enumerate(labels) if each == label]]
        vectors[label] = members.vectors
        pairs = zip(members.levels, members.spreads, strict=True)
        nearest = min(literal_distance(graph, *own, *member) for member in pairs).item()
        to_mean = literal_distance(graph, *own, normalize(members.levels.mean(0)), own[1]).item()
        signals[label] = max(-1, 1 - nearest / 2), 1 - to_mean / 2, len(members) ** -0.5
    signals = dict(sorted(signals.items(), key=lambda item: -item[1][0]))
    ratios = {
        label: w["bias"] + w["nearest"] * nearest + w["mean"] * to_mean + w["rarity"] * rarity
        for label, (nearest, to_mean, rarity) in signals.items()
    }
    known = math.log(mean(map(math.exp, ratios.values())))
    scores = {label: ratio * math.exp(w["contrast"] / 5) for label, ratio in ratios.items()}
    if "known_lead" in w and len(signals) > 1:
        relative, scores = _relative(w, signals, vectors)
        share = 3 / (len(signals) + 2)
        known = share * known + (1 - share) * relative

    clarity = (math.log(query.kappa) - posterior.kappa_mean) / posterior.kappa_deviation
    among_neighbours = math.log(query.kappa / gallery.kappa.median()) / posterior.kappa_deviation
    known += w["clarity"] * min(max(clarity, -3), 2) / 4
    known += w["strangeness"] * max(0, min(abs(clarity), abs(among_neighbours)) - 2.5)
    prior = posterior.absent_share or 0.2 + 0.6 / (len(signals) + 1)
    unknown = prior / (prior + (1 - prior) * math.exp(known))
    total = sum(map(math.exp, scores.values()))
    return {label: (1 - unknown) * math.exp(s) / total for label, s in scores.items()}, unknown


def closeness(similarity):
    return -math.log(1.02 - similarity)


def _relative(w, signals, vectors):
    _, means, rarities = zip(*signals.values(), strict=True)
    scale = max(*means, 0.45) - max(0, median_low(means[1:10])) / 2
    sharpness = math.exp(w["score_depth"] * (0.5 - mean(rarities[:2])))
    scores = {}
    for label, (nearest, to_mean, rarity) in signals.items():
        similarity = (w["score_nearest"] * nearest + w["score_mean"] * to_mean) / scale
        similarity += w["score_closeness"] * closeness(to_mean)
        scores[label] = sharpness * (similarity + w["score_rarity"] * rarity)
    best, *rivals = sorted(scores, key=scores.get, reverse=True)[:5]
    _, to_mean, rarity = signals[best]
    known = w["known_bias"] + w["known_lead"] * mean(scores[best] - scores[r] for r in rivals)
    known += w["known_similarity"] * (to_mean - 0.6) + w["known_rarity"] * rarity
    if len(members := vectors[best]) > 1:
        cosine = mean((a @ b).item() for a, b in combinations(members, 2))
        cohesion = max(0, cosine / members.mean(0).norm().item())
        fit = min(max(closeness(to_mean) - closeness(cohesion), -1.5), 0.5)
        known += w["known_fit"] * fit * (1 - 1 / len(members))
    return known + w["known_shortfall"] * max(0, 0.45 - to_mean), scores
