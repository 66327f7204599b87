format: 1
name: breast-mass
version: "1.3.2"
intended_use: >-
  Research on square crops of one breast mass from a scanned film mammogram. It does not find masses, and is not
  validated for whole mammograms, calcifications, digital mammography or tomosynthesis.
  It is not a certified medical device.
data_sets: [cbis-ddsm]
taxonomy: breast-mass
lexicon: breast-mass
size: 128
shades_of_gray: null
stretch_contrast: true
sensitivity: 0.95

diagnosis:
  # Without its last stage ResNet-18 has a quarter of the weights, and a crop this small still gives 16×16 cells.
  network: {encoder: resnet18.a1_in1k, stride: 8, inset: 4, depth: 128, hidden: 128, embedding: 16, drop_path: 0.1}
  # The data set's masses sit off centre. Crops and flips put them everywhere.
  # A black area squeezes the contrast of the rest, and hides cancers from a network that has not seen it do so.
  augmentation: {area: [0.45, 1.1], tint: 0, rotation: 0.7, artefacts: 0.12, compression: 0.3, normalise_last: true}
  findings_weight: 1
  consistency_weight: 4
  rounds: 20
  steps_per_round: 100
  batch: 16
  learning_rate: 0.001
  validate_every: 4
  settle_norms: true

justifier:
  # With so few masses, a wider one overfits sooner, and one without copies learns them by heart.
  network: {width: 32, dropout: 0.5}
  augmented_copies: 16
  rounds: 12
  validate_every: 12
  batch: 64
  learning_rate: 0.003
