# The seventh stage: the fifth's and sixth's networks are merged, and learn what they and a ConvNeXt-Tiny say together.
format: 1
name: dermoscopy
version: "2.6.3"
intended_use: >-
  Research on dermoscopic photographs of single skin lesions. It chooses among seven diagnoses only, and gives one of
  them for any other condition. It is not validated for nails, mucosa, palms, soles, dark skin or inked lesions.
  It is not a certified medical device.
parent: bundles/matched  # where the sixth stage was exported to; the network is that stage's
data_sets: [ham10000, isic2017]
lexicon: dermoscopy
seed: 4

diagnosis:
  augmentation:
    {area: [0.45, 1.15], tint: 0.05, rotation: 0.5, artefacts: 0.06, compression: 0.12, erasing: 0.2, sharpness: 0.2}
  frozen: [conv1, bn1, layer1]
  noiseless: true
  balance: sources
  label_weight: 0  # the parent knows them by heart
  outline_weight: 0.2
  consistency_weight: 2
  distillation:
    teachers:
      - model: timm/convnext_tiny.fb_in22k_ft_in1k
        frozen: [stem, stages.0, stages.1]
        early_sizes: {160: 0.35, 192: 0.75}
        rounds: 35
        batch: 32
        learning_rate: 0.0004
        layer_decay: 0.92
        drop_path: 0.19
        validate_every: 7
    bundles: [bundles/matched, bundles/averaged]
    start_share: 0.6
    weight: 2
    feature_weight: 0
    flag_weight: 0.7
    blended: 0.5
    patchwork: 0.5
  optimizer: muon
  rounds: 20
  batch: 24
  learning_rate: 0.0006
  weight_decay: 0
  validate_every: 2

justifier:
  network: {width: 32}
  fixed_wording: true
  rounds: 30
  batch: 64
  learning_rate: 0.006
  validate_every: 10
