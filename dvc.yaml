# Each stage lists the modules that it imports, so that an edit reruns only what it can affect.
stages:
  download:
    cmd: python -m stages.download
    params: [dataset.name, dataset.path, dataset.seed, toybirds, model.weights]
    deps:
      - ${dataset.path}
      - stages/__init__.py
      - stages/download.py
      - stages/harness.py
      - stages/paths.py
      - pdml/console.py
      - pdml/data/__init__.py
      - pdml/data/archives.py
      - pdml/data/benchmarks.py
      - pdml/data/download.py
      - pdml/data/folders.py
      - pdml/data/images.py
      - pdml/data/layouts.py
      - pdml/data/manifest.py
      - pdml/data/sources.py
      - pdml/data/tables.py
      - pdml/data/toybirds
      - pdml/errors.py
      - pdml/files.py
      - pdml/params.py
      - pdml/project/watch.py
    outs:
      - data/source: {cache: false}
      - data/listing.csv

  split:
    cmd: python -m stages.split
    params: [dataset]
    deps:
      - data/listing.csv
      - data/links/images
      - stages/__init__.py
      - stages/harness.py
      - stages/paths.py
      - stages/split.py
      - pdml/console.py
      - pdml/data/__init__.py
      - pdml/data/archives.py
      - pdml/data/audit.py
      - pdml/data/benchmarks.py
      - pdml/data/download.py
      - pdml/data/duplicates.py
      - pdml/data/holdout.py
      - pdml/data/images.py
      - pdml/data/layouts.py
      - pdml/data/manifest.py
      - pdml/data/split.py
      - pdml/data/verify.py
      - pdml/errors.py
      - pdml/files.py
      - pdml/params.py
    outs:
      - data/manifest.csv
      - reports/audit.json

  train:
    cmd: python -m stages.train
    params: [seed, model, loss, augment, train]
    deps:
      - data/manifest.csv
      - data/links/weights
      - stages/__init__.py
      - stages/harness.py
      - stages/paths.py
      - stages/train.py
      - pdml/console.py
      - pdml/data/images.py
      - pdml/data/loading.py
      - pdml/data/manifest.py
      - pdml/data/sampler.py
      - pdml/data/shrink.py
      - pdml/data/transforms.py
      - pdml/data/views.py
      - pdml/distributions
      - pdml/errors.py
      - pdml/files.py
      - pdml/linalg.py
      - pdml/losses
      - pdml/models
      - pdml/params.py
      - pdml/retrieval/scores.py
      - pdml/retrieval/search.py
      - pdml/runtime.py
      - pdml/training
    outs:
      - data/checkpoint
    metrics:
      - reports/validation.json: {cache: false}
    plots:
      - reports/history.csv: {cache: false, x: epoch, y: loss}

  embed:
    cmd: python -m stages.embed
    params: [confidence, model.weights]
    deps:
      - data/manifest.csv
      - data/checkpoint
      - stages/__init__.py
      - stages/embed.py
      - stages/harness.py
      - stages/paths.py
      - pdml/console.py
      - pdml/data/images.py
      - pdml/data/loading.py
      - pdml/data/manifest.py
      - pdml/data/shrink.py
      - pdml/data/transforms.py
      - pdml/data/views.py
      - pdml/errors.py
      - pdml/files.py
      - pdml/linalg.py
      - pdml/models
      - pdml/params.py
      - pdml/retrieval/confidence.py
      - pdml/retrieval/scores.py
      - pdml/retrieval/search.py
      - pdml/runtime.py
    outs:
      - data/embeddings
      - data/model

  evaluate:
    cmd: python -m stages.evaluate
    params: [evaluate]
    deps:
      - data/manifest.csv
      - data/model
      - data/embeddings
      - reports/audit.json
      - stages/__init__.py
      - stages/evaluate.py
      - stages/harness.py
      - stages/paths.py
      - pdml/console.py
      - pdml/data/images.py
      - pdml/data/manifest.py
      - pdml/data/transforms.py
      - pdml/errors.py
      - pdml/evaluation
      - pdml/files.py
      - pdml/linalg.py
      - pdml/models
      - pdml/params.py
      - pdml/retrieval
      - pdml/runtime.py
    outs:
      - data/queries.csv
      - reports/classes.csv
    metrics:
      - reports/metrics.json: {cache: false}
      - reports/evaluation.json: {cache: false}

  attribute:
    cmd: python -m stages.attribute
    params: [attribute, dataset.seed]
    deps:
      - data/manifest.csv
      - data/model
      - data/embeddings
      - data/queries.csv
      - stages/__init__.py
      - stages/attribute.py
      - stages/harness.py
      - stages/paths.py
      - pdml/console.py
      - pdml/data/images.py
      - pdml/data/loading.py
      - pdml/data/manifest.py
      - pdml/data/toybirds
      - pdml/data/transforms.py
      - pdml/errors.py
      - pdml/explain
      - pdml/files.py
      - pdml/linalg.py
      - pdml/models
      - pdml/params.py
      - pdml/retrieval/scores.py
      - pdml/retrieval/search.py
      - pdml/runtime.py
    outs:
      - data/explanations.pt
    metrics:
      - reports/attribution.json: {cache: false}

  plot:
    cmd: python -m stages.plot
    params: [seed, dataset, toybirds, model, loss, augment, train, confidence, evaluate, attribute]
    deps:
      - data/manifest.csv
      - data/queries.csv
      - data/explanations.pt
      - reports/attribution.json
      - reports/audit.json
      - reports/evaluation.json
      - reports/history.csv
      - reports/metrics.json
      - stages/__init__.py
      - stages/harness.py
      - stages/paths.py
      - stages/plot.py
      - pdml/console.py
      - pdml/data/images.py
      - pdml/data/loading.py
      - pdml/data/manifest.py
      - pdml/data/toybirds
      - pdml/data/transforms.py
      - pdml/errors.py
      - pdml/evaluation/evaluate.py
      - pdml/evaluation/statistics.py
      - pdml/explain
      - pdml/files.py
      - pdml/linalg.py
      - pdml/models
      - pdml/params.py
      - pdml/report
      - pdml/retrieval
      - pdml/runtime.py
    outs:
      - reports/figures
      - reports/index.html
