# The phrases and templates are model-written. Each value keeps its standard term; only the words around it vary.
# A template names every attribute and the diagnosis once. Its first letter is made a capital.
# Of the dermoscopic structures, only the pigment network is found well enough to be stated: see the model card.
templates:
  - "the lesion is {main colour}, with {symmetry}, {border} and {colours},
    and shows {pigment network}; {verdict} {diagnosis}."
  - "this {main colour} lesion has {symmetry}, {border} and {colours},
    and shows {pigment network}; {verdict} {diagnosis}."
  - "{verdict} {diagnosis} for this {main colour} lesion with {border}, {symmetry} and {colours},
    which shows {pigment network}."

wordings:
  verdict: [the model favours, the model leans towards]

attributes:
  symmetry:
    symmetric:
      [a symmetric pattern, a symmetric appearance, a symmetric arrangement, a symmetric structure, overall symmetry]
    asymmetric:
      [an asymmetric pattern, an asymmetric appearance, an asymmetric arrangement, an asymmetric structure,
       overall asymmetry]
  border:
    sharp: [a sharp border, a sharp edge, a sharp margin, a sharp outline, sharp borders]
    ill-defined:
      [an ill-defined border, an ill-defined edge, an ill-defined margin, an ill-defined outline, ill-defined borders]
  main colour:
    light brown:
      [mostly light brown, mainly light brown, largely light brown, chiefly light brown, predominantly light brown]
    dark brown or black:
      [mostly dark brown or black, mainly dark brown or black, largely dark brown or black,
       chiefly dark brown or black, predominantly dark brown or black]
    pink or red:
      [mostly pink or red, mainly pink or red, largely pink or red, chiefly pink or red, predominantly pink or red]
    grey or blue:
      [mostly grey or blue, mainly grey or blue, largely grey or blue, chiefly grey or blue, predominantly grey or blue]
  colours:
    uniform: [uniform colouring, uniform coloration, uniform colour, uniform shading, a uniform tone]
    variegated: [variegated colouring, variegated coloration, variegated colours, variegated shading, variegated tones]
  pigment network:
    present:
      [a pigment network, a visible pigment network, areas of pigment network, signs of pigment network,
       some pigment network]
    absent:
      [no pigment network, no clear pigment network, no evident pigment network, no distinct pigment network,
       no apparent pigment network]

diagnoses:
  MEL: [melanoma]
  NV: [a nevus]
  BCC: [basal cell carcinoma]
  AKIEC: [actinic keratosis or intraepithelial carcinoma]
  BKL: [a benign keratosis]
  DF: [a dermatofibroma]
  VASC: [a vascular lesion]
