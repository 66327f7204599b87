# Lee 2019: one decision.
- {code: MALIGNANT, name: malignant mass, malignant: true}
- {code: BENIGN, name: benign mass}
