# Barata 2020, figure 1, with non-melanocytic lesions split by malignancy before the diagnosis (T=3).
- code: MELANOCYTIC
  name: melanocytic
  children:
    - {code: MEL, name: melanoma, malignant: true}
    - {code: NV, name: nevus}
- code: NON_MELANOCYTIC
  name: non-melanocytic
  children:
    - code: MALIGNANT
      name: malignant
      children:
        - {code: BCC, name: basal cell carcinoma, malignant: true}
        - {code: AKIEC, name: actinic keratosis or intraepithelial carcinoma, malignant: true}
    - code: BENIGN
      name: benign
      children:
        - {code: BKL, name: benign keratosis}
        - {code: DF, name: dermatofibroma}
        - {code: VASC, name: vascular lesion}
