name: crashfreq
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - quarto=1.9
  - pip
  - pip:
      - --editable .[test]
