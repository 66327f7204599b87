# Barata 2020, for the three classes of ISIC 2017.
- code: MELANOCYTIC
  name: melanocytic
  children:
    - {code: MEL, name: melanoma, malignant: true}
    - {code: NV, name: nevus}
- code: NON_MELANOCYTIC
  name: non-melanocytic
  children:
    - {code: BKL, name: seborrheic keratosis}
