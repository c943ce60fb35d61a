# `download` always runs. It hashes what DVC cannot see: the images, the local weights, and in
# data/code/ each package of pdml. The other stages rerun only when one of their hashes has changed.
stages:
  download:
    cmd: python -m stages.download
    always_changed: true
    outs: [data/listing.csv, data/weights.json, data/code]

  split:
    cmd: python -m stages.split
    params: [dataset.name, dataset.seed, dataset.test_share, dataset.validation_share,
             dataset.burst_seconds, dataset.skip_unreadable, dataset.train_on_all]
    deps: [stages/split.py, data/listing.csv,
           data/code/core, data/code/images, data/code/sources, data/code/splitting,
           data/code/pipeline.split]
    outs: [data/manifest.csv, reports/audit.json]

  train:
    cmd: python -m stages.train
    params: [seed, model, loss, augment, train, patches]
    deps: [stages/train.py, custom, data/manifest.csv, data/weights.json,
           data/code/core, data/code/images, data/code/network, data/code/losses,
           data/code/retrieval, data/code/training, data/code/pipeline.train]
    outs: [data/checkpoint]
    metrics:
      - reports/validation.json: {cache: false}
    plots:
      - reports/history.csv: {cache: false, x: epoch, y: loss}

  embed:
    cmd: python -m stages.embed
    params: [confidence]
    deps: [stages/embed.py, custom, data/manifest.csv, data/weights.json, data/checkpoint,
           data/code/core, data/code/images, data/code/network, data/code/retrieval,
           data/code/confidence, data/code/evaluation, data/code/pipeline.embed]
    outs: [data/embeddings, data/held_out_model]

  evaluate:
    cmd: python -m stages.evaluate
    params: [evaluate]
    deps: [stages/evaluate.py, custom, data/manifest.csv, data/held_out_model, data/embeddings,
           reports/audit.json,
           data/code/core, data/code/images, data/code/network, data/code/retrieval,
           data/code/confidence, data/code/evaluation, data/code/pipeline.evaluate]
    outs:
      - data/queries.csv
      - reports/classes.csv
      - reports/wrong_labels.csv
      - reports/metrics.json: {cache: false}
      - reports/evaluation.json: {cache: false}
    metrics:
      - reports/summary.json: {cache: false}

  attribute:
    cmd: python -m stages.attribute
    params: [attribute, dataset.seed]
    deps: [stages/attribute.py, custom, data/manifest.csv, data/held_out_model, data/embeddings,
           data/queries.csv,
           data/code/core, data/code/images, data/code/sources, data/code/network,
           data/code/retrieval, data/code/confidence, data/code/explain, data/code/evaluation,
           data/code/pipeline.attribute]
    outs:
      - data/explanations.pt
      - reports/attribution.json: {cache: false}

  refit:
    cmd: python -m stages.refit
    params: [seed, model, loss, augment, train, patches, refit]
    deps: [stages/refit.py, custom, data/manifest.csv, data/held_out_model, reports/audit.json,
           data/code/core, data/code/images, data/code/network, data/code/losses,
           data/code/retrieval, data/code/training, data/code/confidence, data/code/pipeline.refit]
    outs: [data/model]

  plot:
    cmd: python -m stages.plot
    params: [seed, dataset, toybirds, model, loss, augment, train, patches, refit, confidence, evaluate,
             attribute]
    deps: [stages/plot.py, data/manifest.csv, data/queries.csv, data/explanations.pt,
           data/embeddings/suspects.csv, reports/attribution.json, reports/audit.json,
           reports/evaluation.json, reports/history.csv, reports/metrics.json,
           data/code/core, data/code/images, data/code/sources, data/code/network,
           data/code/retrieval, data/code/confidence, data/code/explain, data/code/evaluation,
           data/code/report, data/code/pipeline.plot]
    outs: [reports/figures, reports/index.html, reports/mistakes.csv]
