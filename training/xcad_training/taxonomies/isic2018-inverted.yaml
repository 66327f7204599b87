# Barata 2020: malignancy first, as a clinician decides on excision, then the origin, then the diagnosis.
- code: MALIGNANT
  name: malignant
  children:
    - code: MALIGNANT_MELANOCYTIC
      name: melanocytic
      children:
        - {code: MEL, name: melanoma, malignant: true}
    - code: MALIGNANT_NON_MELANOCYTIC
      name: non-melanocytic
      children:
        - {code: BCC, name: basal cell carcinoma, malignant: true}
        - {code: AKIEC, name: actinic keratosis or intraepithelial carcinoma, malignant: true}
- code: BENIGN
  name: benign
  children:
    - code: BENIGN_MELANOCYTIC
      name: melanocytic
      children:
        - {code: NV, name: nevus}
    - code: BENIGN_NON_MELANOCYTIC
      name: non-melanocytic
      children:
        - {code: BKL, name: benign keratosis}
        - {code: DF, name: dermatofibroma}
        - {code: VASC, name: vascular lesion}
