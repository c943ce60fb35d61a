"""A trained model, as its users meet it."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from torch import Tensor

from pdml.confidence.evidence import Classes, evidence_for
from pdml.confidence.posterior import Posterior
from pdml.confidence.reference import Reference
from pdml.core.errors import PdmlError
from pdml.core.files import digest
from pdml.core.runtime import Runtime
from pdml.explain.explanation import Explanation, explain
from pdml.images.loading import Pixels
from pdml.images.reading import Box, Source, as_sources, read_image
from pdml.model.pretrained import pretrained_network
from pdml.network.embeddings import Embeddings, HoldsEmbeddings, unwrapped
from pdml.network.folder import PRETRAINED, has_model
from pdml.network.inference import embed, embed_batches
from pdml.network.precision import for_inference, inference_dtype
from pdml.network.storage import load_network, save_network
from pdml.retrieval.search import Neighbours, all_distances, search


def load(folder: str | Path, device: str = "auto") -> "Model":
    """Load the folder that the pipeline writes to `data/model`. It needs no network.

    The name `pretrained`, unless a model lies in such a folder, is an untrained backbone.
    """
    runtime = Runtime.alone(device)
    if str(folder) != PRETRAINED or has_model(Path(folder)):
        return Model(Path(folder), runtime)
    scratch = TemporaryDirectory()
    save_network(pretrained_network(), Path(scratch.name))
    model = Model(Path(scratch.name), runtime)
    weakref.finalize(model, scratch.cleanup)
    return model


class LabelledEmbeddings(HoldsEmbeddings, ABC):
    """Embeddings that bring their labels and their own fit of the posterior: a gallery."""

    @property
    @abstractmethod
    def classes(self) -> Classes: ...

    @property
    @abstractmethod
    def posterior(self) -> Posterior: ...


Embedded = Embeddings | HoldsEmbeddings


class Model:
    """Images are paths, bytes, open files, PIL images or arrays. Results are tensors on the CPU.

    Threads may share one.
    """

    def __init__(self, folder: Path, runtime: Runtime) -> None:
        network, description = load_network(folder)
        self.folder, self.runtime, self.description = folder, runtime, description
        self.network = network.to(runtime.device)
        self.metric = network.metric()
        dtype = inference_dtype(network, runtime, description)
        self._fast_network = for_inference(network, dtype)
        self.posterior = Posterior.stored_in(description)
        self.identity = digest(description["weights_sha256"], description["preprocessing"])
        """Equal for two models that embed alike."""
        self.shape = len(network.projections), network.architecture.embedding_size
        """L and M."""

    def embed(
        self, images: Source | Iterable[Source], boxes: Sequence[Box | None] | None = None
    ) -> Embeddings:
        """Embed n images, or a box in each: `.vectors` (n, M) at unit length, and `.kappa` (n,)."""
        if not (sources := as_sources(images)):
            raise PdmlError("there are no images to embed")
        items = embed(self._fast_network, self.pixels(sources, boxes), self.runtime)
        return replace(items, maker=self.identity)

    def embed_batches(
        self, pixels: Pixels, activity: str = "embedding"
    ) -> Iterator[tuple[list[int], Embeddings | PdmlError]]:
        """Batches of numbers and embeddings. An unreadable image comes alone, with its error."""
        for rows, result in embed_batches(self._fast_network, pixels, self.runtime, activity):
            yield (
                rows,
                replace(result, maker=self.identity) if isinstance(result, Embeddings) else result,
            )

    def pixels(self, sources: Sequence[Source], boxes: Sequence[Box | None] | None) -> Pixels:
        """The images as `embed_batches` takes them. None is read yet."""
        if boxes is not None and len(boxes) != len(sources):
            raise PdmlError(f"there are {len(boxes)} boxes for {len(sources)} images")
        return Pixels(sources, boxes or [None] * len(sources), self.network.preprocessing)

    def search_vectors(self, items: Embedded) -> Tensor:
        """Vectors (n, D) for a vector database: their squared distance is close to `distance`."""
        return self.metric.search_vectors(self.own(items))

    def distance(self, items: Embedded, others: Embedded) -> Tensor:
        """The distance of every pair, (n, m)."""
        return all_distances(self.metric, self.own(items), self.own(others)).cpu()

    def search(self, items: Embedded, gallery: Embedded, k: int = 5) -> Neighbours:
        """The exact nearest gallery items: (distances, indices), (n, min(k, m)), nearest first."""
        return search(self.metric, self.own(items), self.own(gallery), k)

    def confidence(
        self,
        items: Embedded,
        gallery: Embedded,
        labels: Any = None,
        absent_share: float | None = None,
    ) -> Tensor:
        """The probability that each item's top match is of its class, (n,).

        The gallery's labels (m,) make it sharper. A stored gallery brings them, and its fit.
        """
        queries, others = self.own(items), self.own(gallery)
        if labels is not None and len(labels) != len(gallery):
            raise PdmlError(f"there are {len(labels)} labels for {len(gallery)} gallery images")
        stored = gallery if isinstance(gallery, LabelledEmbeddings) else None
        posterior = stored.posterior if stored else self.posterior
        classes = stored.classes if stored and labels is None else Classes.of(labels, others)
        evidence = evidence_for(self.metric, queries, classes)
        return posterior.assuming(absent_share)(evidence).confidence

    def explain(
        self, a: Source, b: Source, rather_than: Source | None = None, *, nodes: bool = False
    ) -> Explanation:
        """Why two images are `.distance` apart: `.summary`, `.parts`, `.contributions` and `.maps`.

        Args:
            rather_than: a third image. `.clues` then says what in `a` favours `b` over it.
            nodes: also find the `.nodes` that AVSL's paper shows.
        """
        # The images are read as `embed` reads them, so that the distance is the same.
        side = self.network.decode_side
        images = [read_image(each, side=side) for each in (a, b, rather_than) if each is not None]
        reference = Reference.stored_in(self.description)
        return explain(self.network, self.metric, reference, images, nodes)

    def own(self, embedded: Embedded) -> Embeddings:
        """The embeddings in what a caller gave, or an error unless this model made them."""
        if not isinstance(items := unwrapped(embedded), Embeddings):
            raise PdmlError("expected what model.embed or pdml.load_gallery returns")
        if items.maker not in (None, self.identity) or items.levels.shape[1:] != self.shape:
            raise PdmlError("these embeddings were made by another model")
        return items
