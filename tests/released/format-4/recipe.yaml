format: 1
name: tiny
version: '0'
intended_use: Tests.
data_sets:
- ham10000
taxonomy: isic2018-t3
lexicon:
  templates:
  - the lesion is {main colour}, with {symmetry}, {border} and {colours}; {verdict}
    {diagnosis}.
  - '{verdict} {diagnosis} for this {main colour} lesion with {border}, {symmetry}
    and {colours}.'
  attributes:
    symmetry:
      symmetric:
      - a symmetric pattern
      - a symmetric appearance
      - a symmetric arrangement
      - a symmetric structure
      - overall symmetry
      asymmetric:
      - an asymmetric pattern
      - an asymmetric appearance
      - an asymmetric arrangement
      - an asymmetric structure
      - overall asymmetry
    border:
      sharp:
      - a sharp border
      - a sharp edge
      - a sharp margin
      - a sharp outline
      - sharp borders
      ill-defined:
      - an ill-defined border
      - an ill-defined edge
      - an ill-defined margin
      - an ill-defined outline
      - ill-defined borders
    main colour:
      light brown:
      - mostly light brown
      - mainly light brown
      - largely light brown
      - chiefly light brown
      - predominantly light brown
      dark brown or black:
      - mostly dark brown or black
      - mainly dark brown or black
      - largely dark brown or black
      - chiefly dark brown or black
      - predominantly dark brown or black
      pink or red:
      - mostly pink or red
      - mainly pink or red
      - largely pink or red
      - chiefly pink or red
      - predominantly pink or red
      grey or blue:
      - mostly grey or blue
      - mainly grey or blue
      - largely grey or blue
      - chiefly grey or blue
      - predominantly grey or blue
    colours:
      uniform:
      - uniform colouring
      - uniform coloration
      - uniform colour
      - uniform shading
      - a uniform tone
      variegated:
      - variegated colouring
      - variegated coloration
      - variegated colours
      - variegated shading
      - variegated tones
  diagnoses:
    MEL:
    - melanoma
    NV:
    - a nevus
    BCC:
    - basal cell carcinoma
    AKIEC:
    - actinic keratosis or intraepithelial carcinoma
    BKL:
    - a benign keratosis
    DF:
    - a dermatofibroma
    VASC:
    - a vascular lesion
  wordings:
    verdict:
    - the model favours
    - the model leans towards
size: 64
diagnosis:
  rounds: 2
  steps_per_round: 40
  batch: 16
  learning_rate: 0.005
  network:
    encoder: test_resnet
    depth: 32
    hidden: 32
    embedding: 8
    attention: 8
    dropout: 0.1
  pretrained: false
justifier:
  rounds: 2
  steps_per_round: 15
  batch: 16
  learning_rate: 0.005
  classifier_steps: 60
  network:
    width: 16
    hidden: 24
