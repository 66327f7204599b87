format: 1
name: dermoscopy
version: "1.0"
intended_use: >-
  Research on dermoscopic photographs of single skin lesions. It chooses among seven diagnoses only, and gives one of
  them for any other condition. It is not validated for nails, mucosa, palms, soles, dark skin or inked lesions.
  It is not a certified medical device.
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
    depth: 256
    hidden: 256
    embedding: 50
    channel_reduction: 2
    attention: 64
    drop_path: 0.05
  augmentation: {area: [0.45, 1.15], tint: 0.04, rotation: 0.5, artefacts: 0.06, compression: 0.15, erasing: 0.3}
  outline_weight: 0.2
  # Small early images are what fit this run on two cores.
  early_sizes: {128: 0.3, 160: 0.7}
  rounds: 80
  steps_per_round: 100
  batch: 32
  learning_rate: 0.001
  validate_every: 10

justifier:
  rounds: 15
  batch: 64
  learning_rate: 0.003
