# The third stage: the second one's last layers learn to give a flipped or turned picture the same scores.
format: 1
name: dermoscopy
version: "2.1"
intended_use: >-
  Research on dermoscopic photographs of single skin lesions. It chooses among seven diagnoses only, and gives one of
  them for any other condition. It is not validated for nails, mucosa, palms, soles, dark skin or inked lesions.
  It is not a certified medical device.
parent: bundles/refined  # where the second stage was exported to; the network and the augmentation are its own
data_sets: [ham10000, isic2017]
lexicon: dermoscopy

diagnosis:
  frozen: [conv1, bn1, layer1, layer2]
  balance: sources
  outline_weight: 0.2
  consistency_weight: 8
  early_sizes: {192: 0.6}
  rounds: 16
  steps_per_round: 100
  batch: 16
  learning_rate: 0.00015
  validate_every: 8

justifier:
  fixed_wording: true
  rounds: 15
  batch: 64
  learning_rate: 0.003
