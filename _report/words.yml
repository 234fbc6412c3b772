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
  by_speed: By speed limit
  bands: Three bands
  bands_crossed: Three bands, crossed
  bands_by_class: Three bands, by class
  bands_by_speed: Three bands, by speed limit
  fine_bands: Five bands
  fine_bands_by_speed: Five bands, by speed limit

means_in_full:
  fixed_offset: the Stage 2 mean
  free_exponents: the free-exponent mean
  by_class: a mean whose exponents differ by class
  by_speed: a mean whose level and exponents differ by speed limit
  bands: a mean whose exponents change over three bands of traffic and of length
  bands_crossed: a mean whose exponents change over three bands, with traffic and length crossed
  bands_by_class: a mean whose exponents change by class and over three bands
  bands_by_speed: a mean whose exponents change by speed limit and over three bands
  fine_bands: a mean whose exponents change over five bands of traffic and of length
  fine_bands_by_speed: a mean whose exponents change by speed limit and over five bands

variables:
  road_class: road class
  form_of_way: form of way
  is_trunk: trunk status
  is_primary: primary status
  speed_band: speed limit
  year: year
  covid: the Covid years
  year_unknown: an unknown year
  log_aadt: traffic
  log_km: length
  log_mean: the fitted value

# What the first page calls the things that the formula reads.
inputs:
  log_km: length
  road_class: kind of road
  form_of_way: kind of road
  is_trunk: kind of road
  is_primary: kind of road
  speed_band: speed limit
  year: year
  covid: year
  year_unknown: year

measures: {all: collisions, ksi: KSI collisions, cost: cost}
yearly: {collisions: Collisions a year, ksi: KSI collisions a year}
directions: {rose: rose, fell: fell}

# How a sheet words a value of a described column. Any other reads: had “Dark” under Light.
patterns:
  Cycle: {Y: involved a cyclist}
  Cyclist: {"Yes": involved a cyclist, Y: involved a cyclist}
  Ped: {Y: involved a pedestrian}
  TWMV: {Y: involved a motorcycle}
  Light: {Dark: were in the dark}
  Surface: {Wet/damp: were on a wet road}
  light_conditions: {"1": were in daylight, "4": were in the dark on a lit road, "6": were in the dark on an unlit road}
  road_surface_conditions: {"1": were on a dry road, "2": were on a wet road, "4": were on frost or ice}

exposure_units: {km: vehicle-km, mi: vehicle-miles}
units: {km: km, mi: mile, m: metre, ft: foot}

learners: {glm: GLM, xgboost: XGBoost}

rankings:
  eb_expected: EB expected
  eb_excess: EB excess
  raw_excess: Raw excess
  count: Raw count
  rate: Raw rate
  model: Model alone
  all: All collisions
  ksi: KSI
  cost: Cost
  raw_ksi: Raw KSI excess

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
  few_years: A comparison of before and after needs three or more years of data, by link.
  few_untreated: Too few untreated links have collisions to compare sites with.
  no_classes: The data do not have two or more road classes.
  no_groups: The data do not have two or more sizeable classes or forms of way to compare.
  no_estimates: No group of roads has enough links and collisions for an estimate.
  no_severity: The data do not give both the severity of collisions and the speed limit.
  no_ksi: The data do not give the severity of collisions.
  no_years: The data do not have rows for two or more separate years.
  undated_rows: Some rows have no year, so the yearly totals are not known.
  no_places: The data do not say which links are neighbours.
  no_positions: The data do not give positions along routes, so there are no sliding windows.
  no_routes: The data do not name routes.
  no_lines: The data have no lines to map.
  no_records: The collisions were not counted from crash records.
  no_coordinates: Spots need crash records with coordinates, and the data have none.
  no_spots: No circle holds five collisions, so there is no spot.
  no_descriptions: The crash records do not describe their collisions.
  no_excess: No link has an excess, so none is listed.
  no_rows: There is nothing to tabulate.
  withheld: Results for single links and places are kept off this report.

# What the author could supply. It goes to the render's log and to one note on the site, and never to the PDF.
advice:
  road_class: Supply a `road_class` column, to compare classes and to give each its own exponents.
  form_of_way: Supply a `form_of_way` column, to compare single and dual carriageways.
  severity: Supply `fatal` and `serious`, to rank by fatal and serious collisions.
  speed_limit: Supply a `speed_limit` column, to see severity by speed limit.
  years: Supply a `year` column with two or more years, to see the trend and to test the ranking.
  link: Map the road's id as `link`, if roads recur from year to year.
  positions: Supply `route`, `from` and `to` columns, to rank sliding windows.
  lines: Supply the links' lines, in the data or under `geometry`, to see maps.
  records: Supply crash records under `crashes`, to see patterns and spots.
  describe: List columns under `describe`, to see what is happening at each site.
  costs: Set `costs`, to rank by cost.
  treated: Name a table of past schemes under `treated`, to see whether they worked.
