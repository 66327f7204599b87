# The phrases and templates are model-written. As in Lee 2019, each BI-RADS term is also said in visual words.
templates:
  - "the mass {shape} and has {margin}; {verdict} {diagnosis}."
  - "this mass has {margin} and {shape}; {verdict} {diagnosis}."
  - "{verdict} {diagnosis}; it {shape} and shows {margin}."

wordings:
  verdict: [the model favours, the model leans towards]

attributes:
  shape:
    round: [is round, is circular, is ball-shaped, looks spherical, is round in outline]
    oval: [is oval, is elliptical, is egg-shaped, looks ovoid, is oval in outline]
    lobulated: [is lobulated, is lobular, is made of broad lobes, undulates in outline, is lobulated in outline]
    irregular: [is irregular, is uneven in form, is neither round nor oval, lacks a regular form, is irregular in outline]
  margin:
    circumscribed:
      [a circumscribed margin, a well-defined margin, a sharply demarcated edge, a clear and smooth border,
       an abrupt transition to the tissue around it]
    obscured:
      [an obscured margin, a partly hidden margin, an edge covered by overlying tissue, a border masked by adjacent tissue,
       a partly concealed outline]
    microlobulated:
      [a microlobulated margin, a finely scalloped margin, an edge of small undulations, a border of many tiny lobes,
       a finely wavy outline]
    ill-defined:
      [an ill-defined margin, an indistinct margin, a poorly demarcated edge, a blurred border,
       an outline that fades into the tissue around it]
    spiculated:
      [a spiculated margin, a star-like margin, lines that radiate from its edge, a spiky border,
       thin strands that spread from its outline]

diagnoses:
  MALIGNANT: [a malignant mass]
  BENIGN: [a benign mass]
