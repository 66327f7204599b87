# The second stage: the first one's backbone, under a lighter decoder, with each clinic's classes balanced apart.
format: 1
name: dermoscopy
version: "2.0"
intended_use: >-
  Research on dermoscopic photographs of single skin lesions. It chooses among seven diagnoses only, and gives one of
  them for any other condition. It is not validated for nails, mucosa, palms, soles, dark skin or inked lesions.
  It is not a certified medical device.
parent: bundles/dermoscopy  # where the first stage was exported to
data_sets: [ham10000, isic2017]
taxonomy: isic2018-t3
lexicon: dermoscopy
size: 224
shades_of_gray: 6
sensitivity: 0.95

diagnosis:
  network:
    encoder: resnet18.a1_in1k
    inset: 8
    depth: 128
    hidden: 128
    attention: 32
    dropout: 0.2
    drop_path: 0.05
  frozen: [conv1, bn1, layer1]
  augmentation:
    {area: [0.45, 1.15], tint: 0.04, rotation: 0.5, artefacts: 0.06, compression: 0.15, erasing: 0.3, sharpness: 0.3}
  balance: sources
  outline_weight: 0.2
  early_sizes: {160: 0.42, 192: 0.83}
  rounds: 40
  steps_per_round: 100
  batch: 32
  learning_rate: 0.0006
  validate_every: 10

justifier:
  rounds: 15
  batch: 64
  learning_rate: 0.003
