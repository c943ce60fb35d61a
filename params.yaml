# The pipeline's settings. `pdml preset` lists ready recipes.
seed: 0  # training only

dataset:
  name: toybirds  # toybirds | custom | cub200 | cars196 | sop
  path: data/custom  # a folder, archive or CSV: your images, or a benchmark already on disk
  seed: 0  # draws and splits the data
  test_share: 0.2  # of the classes, where the data has no split of its own
  validation_share: 0.125  # of the other classes; 0 draws none, and then the last epoch is kept
  burst_seconds: 5  # a class's photographs this close by their EXIF are one sequence; 0 is off
  skip_unreadable: false  # true skips broken images and counts them
  train_on_all: false  # true trains on the test classes too, so metrics are not held out

toybirds:
  species: 200
  images: 5  # of each species

model:
  backbone: vit_small_patch14_reg4_dinov2.lvd142m  # a timm name, hf-hub:owner/model or googlenet
  weights: null  # a local file of backbone weights, in place of the download
  image_size: 196
  test_crop: null  # null shows the model the whole image; 0.875 is the papers' centre crop
  embedding_size: 384
  levels: 3  # 3 is AVSL; 1 uses the last of the stages alone
  stages: [-5, -3, -1]
  pooling: token_avg  # token_avg (a ViT's class token and mean patch) | avg | avg_max | native
  patch_weights: [1, 1, 0.25]
  edges: 128  # AVSL's k: the lower nodes that can stand in for a node
  edge_momentum: 0.5
  reliabilities: [0.6, 0.6]
  reliability_choices: [1, 0.8, 0.6, 0.35]
  whitening: 0.4  # 0 to 1: how far the first projection evens out variation within classes
  final_whitening: 0  # the same, for the trained embeddings; 0 leaves them as they are
  ridge: 0.1  # added to each variance before whitening, as a share of the mean variance
  kappa: 600  # the typical initial concentration of an image
  learned_kappa: true  # false leaves kappa the plain norm, as in the papers

loss:
  distance: el_nivmf  # el_nivmf | el_vmf | b_vmf | kl_vmf | nivmf | l2 | cos | none
  base: proxy_anchor  # proxy_anchor | margin | multi_similarity | an import path, as custom.pull.Pull
  arguments: {}  # for a base loss that is named by its import path
  omega: 8  # total = the distance's NCA loss + omega x the base loss; with none, the base alone
  draws: 5  # Monte-Carlo draws an image, for el_nivmf
  proxy_kappa: 16  # the initial concentration of a proxy
  logit_scale: 8  # the first temperature makes logits rise this much per unit of cosine
  level_weights: [0.25, 0.5, 1]
  proxy_anchor:  # on squared distances between unit vectors
    scale: 4
    positive: 1.8
    negative: 2.2
    level_negative: 2.2  # in place of negative, in each level's own loss
  margin:
    boundary: 1.2
    margin: 0.2
  multi_similarity:
    alpha: 2
    beta: 40
    base: 0.5
    epsilon: 0.1

augment:
  crop_scale: 1  # the least share of an image that a random crop keeps; 1 does not crop
  flip: true
  patch_drop: 0.6  # the share of a ViT's patches that a training step leaves out

train:
  epochs: 2
  min_steps: 0  # short epochs are lengthened to reach this many steps in all
  batch_size: 32  # over all processes together
  balanced_batches: false  # always on for margin and multi_similarity, which need pairs
  images_per_class: 4  # in a balanced batch
  optimizer: adamw  # adam | adamw
  weight_decay: 0.0001  # on the backbone and the projections
  clip_norm: 10  # null does not clip
  schedule: cosine  # cosine | step
  milestones: []
  decay: 0.1  # step multiplies the learning rates by this after each epoch in milestones
  ramp: 0.1  # the share of the steps over which the learning rates rise from 0
  warmup_epochs: 0  # with the backbone frozen
  frozen_stages: -4  # the backbone's first stages never train; -4 is all but the last four
  layer_decay: 1  # each stage's learning rate, as a share of the next one's
  blend: 1  # keep the weights at this share of the way from the pretrained to the trained ones
  blend_choices: [0.65, 0.35]
  freeze_batchnorm: true
  precision: auto  # auto | fp32 | bf16 | fp16, for the backbone
  lr:
    backbone: 0.00015  # 0 freezes it
    projection: 0.0001
    proxies: 0.001
    concentration: 0.005
    temperature: 0.005
    reliability: 0.0005

patches:  # re-rank the nearest images by matched patches, where validation shows that it helps
  enabled: false  # it needs a ViT with token_avg pooling
  image_size: 336
  stages: [3, 5]
  count: 220  # foreground patches kept of each image
  descriptor_size: 128
  steps: 1600  # of the head that describes the patches
  lr: 0.0007

refit:  # where pdml drew the split of your data, data/model goes on to learn every class
  epochs: 2  # 0 ships the model that was measured

confidence:
  galleries: 50  # drawn from the validation images, to fit it on
  absent_share: null  # of queries, taken to have no match; null is 0.5 for one class, 0.2 for many

evaluate:
  ks: [1, 2, 4, 8]
  map_at_1000: true  # costly on large sets
  nmi: true  # costly on large sets

attribute:
  examples: 3  # explained matches, and as many confident mistakes
  pairs: null  # in the faithfulness test; null is one for 100 images, from 12 to 100

check:  # for `pdml check`
  floors:
    recall@1: 0.85
  tolerance: 0.02  # how far recall@1, map@r and the metrics above may drop against a revision

hardware:  # a change here reruns nothing
  device: auto  # auto (CUDA, else MPS, else CPU) | cpu | cuda | mps
  workers: null  # image loaders a process; null is none on a CPU and up to 8 otherwise
  cache_gb: null  # for the output of the frozen stages; null is 20, or on CUDA mostly 0
  processes: 1  # on each machine, one a GPU
  machines: 1
  address: 127.0.0.1:29500  # of the first machine, when there are several
