# A fine-tuned ConvNeXt-Tiny teaches a copy of the shipped model. It fits a CPU, and needs no earlier stage's bundle.
format: 1
name: dermoscopy-convnext
version: "1.0"
intended_use: >-
  Research on dermoscopic photographs of single skin lesions. It chooses among seven diagnoses only, and gives one of
  them for any other condition. It is not validated for nails, mucosa, palms, soles, dark skin or inked lesions.
  It is not a certified medical device.
parent: dermoscopy
data_sets: [ham10000, isic2017]
lexicon: dermoscopy
seed: 2

diagnosis:
  frozen: [conv1, bn1, layer1]
  balance: sources
  outline_weight: 0.2
  distillation:
    teachers:
      - model: timm/convnext_tiny.fb_in22k_ft_in1k
        frozen: [stem, stages.0, stages.1]
        early_sizes: {160: 0.5, 192: 0.8}
        rounds: 36
        batch: 16
        learning_rate: 0.0003
        layer_decay: 0.9
        validate_every: 9
    one_view_each: true
    weight: 2
    feature_weight: 4
    blended: 0.375
    patchwork: 0.5
  consistency_weight: 4
  early_sizes: {160: 0.3, 192: 0.7}
  rounds: 30
  batch: 16
  learning_rate: 0.0006
  validate_every: 5

justifier:
  network: {width: 32}
  fixed_wording: true
  rounds: 30
  batch: 64
  learning_rate: 0.006
  validate_every: 10
