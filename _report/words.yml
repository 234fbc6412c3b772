# Names and one-line notes that the pages, the figures and the commands share.
simulated: Simulated data

models:
  poisson: Poisson
  nb: NB
  zip: ZIP
  nb_length: NB by length
  zinb: ZINB
  nb_class: NB by class

models_in_full:
  poisson: Poisson
  nb: NB with a constant dispersion
  zip: zero-inflated Poisson (ZIP)
  nb_length: NB with a dispersion that depends on length
  zinb: zero-inflated NB (ZINB)
  nb_class: a separate NB for each road class

means:
  fixed_offset: Stage 2
  free_exponents: Free exponents
  by_class: By class
  bands: Three bands
  bands_crossed: Three bands, crossed
  bands_by_class: Three bands, by class
  fine_bands: Five bands

means_in_full:
  fixed_offset: the Stage 2 mean
  free_exponents: the free-exponent mean
  by_class: a mean whose exponents differ by class
  bands: a mean whose exponents change over three bands of traffic and of length
  bands_crossed: a mean whose exponents change over three bands, with traffic and length crossed
  bands_by_class: a mean whose exponents change by class and over three bands
  fine_bands: a mean whose exponents change over five bands of traffic and of length

variables:
  road_class: road class
  form_of_way: form of way
  is_trunk: trunk status
  is_primary: primary status
  year: year
  covid: the Covid years
  year_unknown: an unknown year
  log_aadt: traffic
  log_km: length
  log_mean: the fitted value

units: {km: km, mi: mile, m: metre, ft: foot}

learners: {glm: GLM, xgboost: XGBoost}

rankings:
  eb_expected: EB expected
  eb_excess: EB excess
  count: Raw count
  rate: Raw rate
  model: Model alone

dispersion_forms: {none: None (Poisson), constant: Constant, length: By length, class: By class}

# Why a row or a crash record was left out: as the CSV files say it, and as the pages do.
reasons:
  used: used
  a note, which is not a road: a note, which is not a road
  a totals row, which is not a road: a totals row, which is not a road
  not selected by 'where': outside the chosen subset
  no positive AADT: no traffic figure above zero
  no positive length: no length above zero
  no positive period: no period above zero
  no collision count: no collision count
  no year: no year
  a link that is not in the link file: a link that is not in the link file
  a year that the collision file lacks: a year that the collision file lacks
  collisions that match no row of the traffic file: collisions that match no row of the traffic file
  a year without crash records: a year without crash records
  no route or position, so no crash could match: no route or position, so no crash could match
  no line, so no crash could match: no line, so no crash could match
  a line that repeats another, so no crash could match: a line that repeats another, so no crash could match
  in a year that is not analysed: in a year that is not analysed
  no location: no location
  on a route that is not in the table: on a route that is not in the table
  at a position that no row covers: at a position that no row covers
  too far from any line: too far from any line
  on a row that is left out: on a row that is left out
  neither fatal nor serious: neither fatal nor serious
  a note, or a record with one entry: a note, or a record with one entry
  another record of the same collision: another record of the same collision

# Why a group of roads has no exponents.
no_exponents:
  no collisions: no collisions
  fewer than 10 links: fewer than 10 links
  fewer than 10 collisions: fewer than 10 collisions
  collisions on fewer than 5 links: collisions on fewer than 5 links
  exposure does not vary: exposure does not vary
  the fit did not converge: the fit did not converge

# Why the zero check gives no verdict.
obstacles:
  few_links: the data have fewer than 30 links
  few_collisions: fewer than 10 rows have a collision
  few_zeros: fewer than 10 rows are without a collision
  no_convergence: a fit did not converge

# What stands in place of a result that the data cannot support.
unavailable:
  few_links: This needs at least 30 links, and the data have fewer.
  few_collisions: This needs at least 10 rows with a collision, and the data have fewer.
  few_earlier: The earlier years hold too few links or collisions to test a ranking on the later ones.
  no_convergence: No fit settled on an answer (converged), so there is nothing to show here.
  no_classes: Supply a `road_class` column with at least two classes to see this by class.
  no_groups: Supply a `road_class` or `form_of_way` column with two or more sizeable groups to compare them.
  no_estimates: No group of roads has enough links and collisions for an estimate.
  no_severity: Supply `fatal` and `serious` collision counts and a `speed_limit` column of posted limits to see severity by speed limit.
  no_years: Supply a `year` column with two or more years to follow sites over time.
  no_places: Supply `route`, `from` and `to` columns, or the links' lines, to compare neighbouring links.
  no_positions: Supply `route`, `from` and `to` columns to rank sliding windows.
  no_lines: Supply the links' lines, in the data or under `geometry`, to see a map.
  no_excess: No link has an excess, so none is listed.
  few_years: A comparison of before and after needs three or more years of data, by link.
  few_untreated: Too few untreated links have collisions to compare sites with.
  no_rows: There is nothing to tabulate.
  withheld: Results for single links are kept off this report (`publish_links` is false).
