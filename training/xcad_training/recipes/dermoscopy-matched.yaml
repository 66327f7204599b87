# The sixth stage, for a GPU: the whole network learns to match a fine-tuned ConvNeXt-Base and DINOv2-base.
format: 1
name: dermoscopy
version: "2.5"
intended_use: >-
  Research on dermoscopic photographs of single skin lesions. It chooses among seven diagnoses only, and gives one of
  them for any other condition. It is not validated for nails, mucosa, palms, soles, dark skin or inked lesions.
  It is not a certified medical device.
parent: bundles/averaged  # where the fifth stage was exported to; the network is that stage's
data_sets: [ham10000, isic2017]
lexicon: dermoscopy
seed: 3

diagnosis:
  augmentation:
    {area: [0.35, 1.2], tint: 0.05, rotation: 0.5, artefacts: 0.06, compression: 0.15, erasing: 0.3, sharpness: 0.3}
  balance: sources
  outline_weight: 0.4
  consistency_weight: 4
  distillation:
    teachers:
      - model: timm/convnext_base.fb_in22k_ft_in1k
        rounds: 3
        steps_per_round: 300
        batch: 128
        learning_rate: 0.0003
        layer_decay: 0.96
        drop_path: 0.4
        compiled: true
        validate_every: 1
      - model: facebook/dinov2-base
        rounds: 3
        steps_per_round: 400
        batch: 128
        learning_rate: 0.0001
        layer_decay: 0.85
        drop_path: 0.15
        compiled: true
        validate_every: 1
    weight: 3
    temperature: 3
    feature_weight: 12
    blended: 0.625
    patchwork: 0.5
  optimizer: muon
  compiled: true
  rounds: 10
  steps_per_round: 1500
  batch: 128
  learning_rate: 0.003  # high, because the parent's weights are large: about 0.16 each
  validate_every: 1
  settle_norms: true

justifier:
  network: {width: 32}
  fixed_wording: true
  rounds: 30
  batch: 64
  learning_rate: 0.006
  validate_every: 10
