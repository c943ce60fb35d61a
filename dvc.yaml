# Each stage lists the modules that it imports, so that an edit reruns only what it can affect.
stages:
  download:
    cmd: python -m stages.download
    params: [dataset.name, dataset.path, dataset.seed, toybirds, model.weights]
    deps:
      - ${dataset.path}
      - stages/download.py
    outs:
      - data/source: {cache: false}
      - data/listing.csv

  split:
    cmd: python -m stages.split
    params: [dataset]
    deps:
      - data/listing.csv
      - data/links/images
      - stages/split.py
    outs:
      - data/manifest.csv
      - reports/audit.json

  train:
    cmd: python -m stages.train
    params: [seed, model, loss, augment, train]
    deps:
      - data/manifest.csv
      - data/links/weights
      - stages/train.py
    outs:
      - data/checkpoint
    plots:
      - reports/history.csv: {cache: false, x: epoch, y: map@r}

  embed:
    cmd: python -m stages.embed
    params: [confidence, model.weights]
    deps:
      - data/manifest.csv
      - data/checkpoint
      - stages/embed.py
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
      - stages/evaluate.py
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
      - stages/attribute.py
    outs:
      - data/explanations.pt
    metrics:
      - reports/attribution.json: {cache: false}
