# Barata 2020: the lesion's origin, then the diagnosis (T=2).
- code: MELANOCYTIC
  name: melanocytic
  children:
    - {code: MEL, name: melanoma, malignant: true}
    - {code: NV, name: nevus}
- code: NON_MELANOCYTIC
  name: non-melanocytic
  children:
    - {code: BCC, name: basal cell carcinoma, malignant: true}
    - {code: AKIEC, name: actinic keratosis or intraepithelial carcinoma, malignant: true}
    - {code: BKL, name: benign keratosis}
    - {code: DF, name: dermatofibroma}
    - {code: VASC, name: vascular lesion}
