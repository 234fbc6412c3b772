# The version of this project's layout. `crashfreq upgrade` reads it.
crashfreq-format: 3
quarto-required: ">=1.9"

project:
  type: book
  output-dir: _site
  pre-render: _support/prepare.py
  post-render: _support/search.py

book:
  title: Crash-frequency methodology
  # author: Your organisation
  search: true
  page-navigation: true
  chapters:
    - index.qmd
    - crash-frequency-models.qmd
    - zero-calibration.qmd
    - exposure-scaling.qmd
    - model-checks.qmd
    - network-screening.qmd
    - sites.qmd
    - evaluation.qmd
    - references.qmd

bibliography: references.bib
lang: en-GB
jupyter: python3

# Quarto's caches watch only a page's source, and would keep old numbers when the data change.
execute:
  freeze: false
  cache: false
  daemon: false
  warning: false  # a warning names local paths

filters:
  - at: pre-ast
    path: _support/optional.lua
  - at: pre-ast
    path: _support/searchable.lua
  - at: post-quarto
    path: _support/layout.lua

format:
  html:
    # MathML and the default theme load nothing from other hosts.
    html-math-method: mathml
    css: _support/site.css
    code-fold: true
    code-summary: ""  # site.css writes the word, which Quarto would parse again for every cell
    fig-format: svg
    lightbox: true
    tbl-colwidths: false
    toc: true
    toc-location: left
    grid:
      body-width: 900px
      margin-width: 0px
    number-depth: 2
