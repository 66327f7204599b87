# A second opinion, as a teacher. It is slower than the shipped model, and needs xcad-export bundle --no-int8.
format: 1
name: dermoscopy-efficientnet
version: "1.0"
intended_use: Teaching another model, for research. It is not a certified medical device.
data_sets: [ham10000, isic2017]
taxonomy: isic2018-t3

diagnosis:
  network:
    encoder: efficientnet_b0.ra_in1k
    inset: 8
    depth: 128
    hidden: 64
    embedding: 16
    attention: 16
    dropout: 0.1
    drop_path: 0.1
  frozen: [conv_stem, bn1, blocks.0, blocks.1]
  augmentation:
    {area: [0.45, 1.15], tint: 0.04, rotation: 0.5, artefacts: 0.06, compression: 0.15, erasing: 0.2, sharpness: 0.3}
  balance: sources
  outline_weight: 0.2
  early_sizes: {160: 0.55, 192: 0.8}
  rounds: 36
  steps_per_round: 100
  batch: 32
  learning_rate: 0.001
  validate_every: 9
