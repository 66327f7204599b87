# The fourth stage: the third one's encoder, under a lighter decoder, also learns from DINOv2's frozen features.
format: 1
name: dermoscopy
version: "2.3"
intended_use: >-
  Research on dermoscopic photographs of single skin lesions. It chooses among seven diagnoses only, and gives one of
  them for any other condition. It is not validated for nails, mucosa, palms, soles, dark skin or inked lesions.
  It is not a certified medical device.
parent: bundles/consistent  # where the third stage was exported to; the augmentation is that stage's
data_sets: [ham10000, isic2017]
lexicon: dermoscopy
seed: 1  # or it would draw the third stage's pictures again

diagnosis:
  network:
    encoder: resnet18.a1_in1k
    inset: 8
    depth: 128
    hidden: 64
    embedding: 16
    attention: 16
    dropout: 0.1
    drop_path: 0.05
  frozen: [conv1, bn1, layer1, layer2]
  balance: sources
  outline_weight: 0.2
  consistency_weight: 8
  probe: {model: facebook/dinov2-base}
  early_sizes: {160: 0.5, 192: 0.8}
  rounds: 60
  steps_per_round: 100
  batch: 16
  learning_rate: 0.0004
  validate_every: 10

justifier:  # with a smaller LSTM or fewer rounds it strays from the fixed wording, and the CPU's drafts miss
  network: {width: 32}
  fixed_wording: true
  rounds: 30
  batch: 64
  learning_rate: 0.006
  validate_every: 10
