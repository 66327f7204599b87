# Another fifth stage, for a GPU: the whole network learns to match two fine-tuned DINOv2 teachers.
# It has not been run to its end, and no shipped model comes from it.
format: 1
name: dermoscopy
version: "3.0"
intended_use: >-
  Research on dermoscopic photographs of single skin lesions. It chooses among seven diagnoses only, and gives one of
  them for any other condition. It is not validated for nails, mucosa, palms, soles, dark skin or inked lesions.
  It is not a certified medical device.
parent: bundles/taught  # where the fourth stage was exported to; the network is that stage's
data_sets: [ham10000, isic2017]
lexicon: dermoscopy
seed: 2

diagnosis:
  augmentation:
    {area: [0.35, 1.2], tint: 0.05, rotation: 0.5, artefacts: 0.06, compression: 0.15, erasing: 0.3, sharpness: 0.3}
  balance: sources
  outline_weight: 0.2
  consistency_weight: 4
  distillation:
    teachers:
      - {model: facebook/dinov2-base, rounds: 1, steps_per_round: 1200, batch: 128, learning_rate: 0.00015, compiled: true}
      - {model: facebook/dinov2-base, rounds: 1, steps_per_round: 1200, batch: 128, learning_rate: 0.0001, compiled: true}
    temperature: 3
    feature_weight: 8
    blended: 0.625
    patchwork: 0.5
  optimizer: muon
  compiled: true
  rounds: 24
  steps_per_round: 1000
  batch: 128
  learning_rate: 0.002  # high, because these pretrained weights are large: about 0.18 each
  validate_every: 1

justifier:  # with a smaller LSTM or fewer rounds it strays from the fixed wording, and the CPU's drafts miss
  network: {width: 32}
  fixed_wording: true
  rounds: 30
  batch: 64
  learning_rate: 0.006
  validate_every: 10
