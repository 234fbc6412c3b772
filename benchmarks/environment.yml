# The R peers, kept apart from the product's environment.
name: crashfreq-r-peers
channels:
  - conda-forge
  - nodefaults
dependencies:
  - r-base
  - r-fixest
  - r-pscl
