# The recipes of `pdml preset`. Each is laid over `base`, and over the data's keys of quickstart.
# A recipe that sets no dataset.name leaves the data's keys alone.
# `published` values are the papers' or their authors' code's. All others are ours.

base:
  model.backbone: vit_small_patch14_reg4_dinov2.lvd142m
  model.weights: null
  model.image_size: 196
  model.test_crop: null
  model.embedding_size: 384
  model.levels: 3
  model.stages: [-5, -3, -1]
  model.pooling: token_avg
  model.patch_weights: [1, 1, 0.25]
  model.edges: 128
  model.edge_momentum: 0.5
  model.reliabilities: [0.6, 0.6]
  model.reliability_choices: [1, 0.8, 0.6, 0.35]
  model.whitening: 1
  model.final_whitening: 0
  model.ridge: 0.1
  model.kappa: 600
  model.learned_kappa: true
  loss.distance: el_nivmf
  loss.base: proxy_anchor
  loss.arguments: {}
  loss.omega: 0.1
  loss.draws: 5
  loss.proxy_kappa: 16
  loss.logit_scale: 8
  loss.level_weights: [0.25, 0.5, 1]
  loss.proxy_anchor.scale: 4
  loss.proxy_anchor.level_negative: 2.2
  augment.crop_scale: 1
  augment.flip: true
  augment.patch_drop: 0.6
  train.epochs: 5
  train.min_steps: 300
  train.batch_size: 32
  train.balanced_batches: false
  train.images_per_class: 4
  train.optimizer: adamw
  train.weight_decay: 0.0001
  train.clip_norm: 10
  train.schedule: cosine
  train.milestones: []
  train.decay: 0.1
  train.ramp: 0.1
  train.warmup_epochs: 0
  train.frozen_stages: -4
  train.layer_decay: 1
  train.blend: 1
  train.blend_choices: [0.65, 0.35]
  train.freeze_batchnorm: true
  train.lr.backbone: 0.00015
  train.lr.projection: 0.0001
  train.lr.proxies: 0.001
  train.lr.concentration: 0.005
  train.lr.temperature: 0.005
  train.lr.reliability: 0.0005
  patches.enabled: false
  patches.image_size: 336
  patches.stages: [3, 5]
  patches.count: 220
  patches.descriptor_size: 128
  patches.steps: 1600
  patches.lr: 0.0007
  refit.epochs: 2
  evaluate.ks: [1, 2, 4, 8]

photos:
  about: the recommended model, three levels and matched patches on a tuned DINOv2-S, for a CPU
  ours: &photos
    <<: &model-of-photos
      model.whitening: 0.4
      loss.omega: 8
    augment.crop_scale: 0.7
    augment.patch_drop: 0.5
    train.epochs: 3
    train.frozen_stages: 1
    train.layer_decay: 0.75
    train.blend: 0.8
    train.blend_choices: [0.6]
    train.lr.backbone: 0.0001
    patches.enabled: true

quickstart:
  about: the model of photos on synthetic toybirds, with a short training of its last four blocks
  ours:
    <<: *model-of-photos
    dataset.name: toybirds
    dataset.path: data/custom
    dataset.validation_share: 0.125
    check.floors: {recall@1: 0.85}
    train.epochs: 2
    train.min_steps: 0

photos-large:
  about: photos on DINOv2-B at 224 px, for a GPU; not yet run
  ours:
    <<: *photos
    model.backbone: vit_base_patch14_reg4_dinov2.lvd142m
    model.image_size: 224
    model.embedding_size: 512
    model.kappa: 800
    augment.crop_scale: 0.5
    augment.patch_drop: 0.25
    train.epochs: 10
    train.min_steps: 600

laptop:
  about: the joined model on ResNet-18 at 112 px, which embeds fastest
  ours:
    <<: &convolutional
      model.stages: [-3, -2, -1]
      augment.patch_drop: 0
      train.ramp: 0
      train.blend_choices: []
    model.backbone: resnet18.tv_in1k
    model.image_size: 112
    model.embedding_size: 256
    model.pooling: avg_max
    model.edges: 64
    model.reliabilities: [0.85, 0.45]
    model.reliability_choices: []
    model.final_whitening: 0.5
    model.ridge: 0.2
    model.kappa: 400
    loss.omega: 1
    loss.logit_scale: 3
    augment.crop_scale: 0.5
    train.epochs: 6
    train.frozen_stages: 2
    train.lr.backbone: 0.00025
    train.lr.projection: 0.0003

frozen:
  about: one level on a frozen DINOv2-S, which trains fastest
  ours:
    model.backbone: vit_small_patch14_dinov2.lvd142m
    model.image_size: 168
    model.levels: 1
    model.pooling: native
    loss.logit_scale: 3
    augment.flip: false
    augment.patch_drop: 0
    train.epochs: 10
    train.min_steps: 200
    train.batch_size: 64
    train.ramp: 0
    train.blend_choices: []
    train.lr.backbone: 0
    train.lr.projection: 0.0003

cub200-nivmf:
  about: ProxyAnchor + EL-nivMF, ResNet-50, M = 512; not yet run at full size
  published: &nivmf
    <<: &protocol
      <<: *convolutional
      dataset.validation_share: 0
      model.backbone: resnet50.tv_in1k
      model.image_size: 224
      model.test_crop: 0.875
      model.embedding_size: 512
      model.reliability_choices: []
      model.final_whitening: 0
      model.learned_kappa: false
      augment.flip: true
      train.schedule: step
      train.frozen_stages: 0
      train.freeze_batchnorm: true
      loss.base: proxy_anchor
      loss.proxy_anchor.scale: 16
    dataset.name: cub200
    model.levels: 1
    model.pooling: avg
    loss.distance: el_nivmf
    loss.omega: 5
    loss.draws: 5
    loss.proxy_kappa: 18
    augment.crop_scale: 0.08
    train.epochs: 250
    train.batch_size: 64
    train.balanced_batches: true
    train.images_per_class: 2
    train.optimizer: adam
    train.weight_decay: 0.0004
    train.clip_norm: null
    train.milestones: [31]
    train.decay: 0.1
    train.lr.backbone: 0.00001
    # Each published rate over the size that its parameter has in the authors' code: see papers.md.
    train.lr.projection: 0.00000035
    train.lr.proxies: 0.0028
    train.lr.concentration: 0.011
  ours: &nivmf-ours
    model.whitening: 0
    model.kappa: 400
    loss.logit_scale: 10
    train.lr.temperature: 0.002

cub200-nivmf-128:
  about: ProxyAnchor + EL-nivMF, ResNet-50, M = 128; not yet run at full size
  published:
    <<: *nivmf
    model.embedding_size: 128
    loss.omega: 3
    loss.proxy_kappa: 6
    train.milestones: [25, 50]
    train.decay: 0.3
    train.lr.projection: 0.00000058
    train.lr.proxies: 0.0083
    train.lr.concentration: 0.033
  ours: &nivmf-128-ours
    <<: *nivmf-ours
    model.kappa: 100
    train.lr.temperature: 0.005

cars196-nivmf:
  about: ProxyAnchor + EL-nivMF, ResNet-50, M = 512; not yet run at full size
  published: &cars-nivmf
    <<: *nivmf
    dataset.name: cars196
    loss.omega: 0.1
    loss.proxy_kappa: 22
    train.epochs: 300
    train.milestones: [105, 170]
    train.decay: 0.2
    train.lr.projection: 0.0000017
    train.lr.proxies: 0.0023
    train.lr.concentration: 0.0091
  ours: *nivmf-ours

cars196-nivmf-128:
  about: ProxyAnchor + EL-nivMF, ResNet-50, M = 128; not yet run at full size
  published:
    <<: *cars-nivmf
    model.embedding_size: 128
    loss.omega: 0.3
    loss.proxy_kappa: 9
    train.milestones: [60, 80]
    train.decay: 0.1
    train.lr.projection: 0.0000014
    train.lr.proxies: 0.0083
    train.lr.concentration: 0.0083
  ours: *nivmf-128-ours

sop-nivmf:
  about: ProxyAnchor + EL-nivMF, ResNet-50, M = 512; no recipe is published, and ours has not been run at full size
  published:
    <<: *protocol
    dataset.name: sop
    model.levels: 1
    loss.distance: el_nivmf
    evaluate.ks: [1, 10, 100]
  ours:  # cub200-nivmf, with fewer epochs and faster rates for ten times the images
    <<: [*nivmf-ours, *nivmf]
    loss.omega: 1
    train.epochs: 60
    train.milestones: [30, 45]
    train.lr.backbone: 0.00003
    train.lr.projection: 0.0000035

cub200-avsl:
  about: ProxyAnchor + AVSL, ResNet-50, M = 512; not yet run at full size
  published: &avsl
    <<: *protocol
    dataset.name: cub200
    model.levels: 3
    model.pooling: avg_max
    model.edges: 128
    model.edge_momentum: 0.5
    model.reliabilities: [0.5, 0.5]
    loss.distance: none
    loss.level_weights: [0.5, 1, 0.5]
    augment.crop_scale: 0.16
    train.batch_size: 180
    train.optimizer: adamw
    train.weight_decay: 0.0001
    train.clip_norm: 10
    train.warmup_epochs: 5
    train.milestones: [10, 20, 30]
    train.decay: 0.5
    train.lr.backbone: 0.00001
    train.lr.projection: 0.00055
    train.lr.proxies: 0.00011
    train.lr.reliability: 0.00011
  ours: &avsl-ours
    model.whitening: 0
    model.kappa: 200
    train.epochs: 40

cars196-avsl:
  about: ProxyAnchor + AVSL, ResNet-50, M = 512; not yet run at full size
  published:
    <<: *avsl
    dataset.name: cars196
    loss.level_weights: [1, 4, 4]
    train.milestones: [5, 10, 15, 20, 25, 30, 35]
    train.lr.backbone: 0.00025
    train.lr.projection: 0.00016
    train.lr.proxies: 0.1
    train.lr.reliability: 0.1
  ours: *avsl-ours

sop-avsl:
  about: ProxyAnchor + AVSL, ResNet-50, M = 512; not yet run at full size
  published:
    <<: *avsl
    dataset.name: sop
    loss.level_weights: [1, 4, 4]
    loss.proxy_anchor.level_negative: 2.4
    train.freeze_batchnorm: false
    train.milestones: [15, 30, 45]
    train.decay: 0.25
    train.lr.backbone: 0.0006
    train.lr.projection: 0.0006
    train.lr.proxies: 0.06
    train.lr.reliability: 0.06
    evaluate.ks: [1, 10, 100]
  ours:
    <<: *avsl-ours
    train.epochs: 60
