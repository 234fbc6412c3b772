# What an upgrade cannot work out from the templates themselves. Each earlier template lies beside this file, made by
#   git archive -o analysis/upgrade/formatN.zip RELEASE ':(glob)*.qmd' '_quarto*.yml' references.bib _support _report

# Calls that were simply renamed, however they are imported.
renamed:
  analysis.report.demonstrations.reference(study): say.zeros.reference()
  analysis.report.demonstrations.recovery(study): say.zeros.recovery()
  analysis.report.demonstrations.downsampling(study): say.zeros.downsampling()
  analysis.report.equation.recommended(study): say.function.written()
  analysis.report.exposure.headline(study): say.exposure.headline()
  analysis.report.exposure.traffic_or_length(study): say.exposure.traffic_or_length()
  analysis.report.exposure.offset(study): say.exposure.offset()
  analysis.report.exposure.verdict(study): say.exposure.verdict()
  analysis.report.families.chosen(study): say.model.chosen()
  analysis.report.families.headline(study): say.model.headline()
  analysis.report.families.margin(study): say.model.margin()
  analysis.report.families.other_mean(study): say.model.mean()
  analysis.report.families.beside_zeros(study): say.model.beside_zeros()
  analysis.report.families.curves(study): say.model.misfit()
  analysis.report.families.total(study): say.model.total()
  analysis.report.families.verdict(study): say.model.verdict()
  analysis.report.families.mean_choice(study): say.model.mean()
  analysis.report.families.held_out(study): say.model.held_out()
  analysis.report.families.zero_inflation(study): say.model.zero_inflation()
  analysis.report.families.stratification(study): say.model.stratification()
  analysis.report.families.consequence(study): say.model.consequence()
  analysis.report.literature.zeros_resemblance(study): say.zeros.resemblance()
  analysis.report.literature.exposure_resemblance(study): say.zeros.resemblance()
  analysis.report.overview.network_name(study): say.data.network_name()
  analysis.report.overview.run_line(study): say.data.source()
  analysis.report.overview.banner(study): say.data.banner()
  analysis.report.overview.data(study): say.data.summary()
  analysis.report.overview.provenance(study): say.data.provenance()
  analysis.report.remedies.busy_roads(study): say.exposure.busy_roads()
  analysis.report.remedies.motorways(study): say.exposure.motorways()
  analysis.report.remedies.recommendation(study): say.exposure.recommendation()
  analysis.report.remedies.trees_against_glm(study): say.exposure.trees_against_glm()
  analysis.report.remedies.held_out(study): say.exposure.held_out()
  analysis.report.remedies.bare_offset(study): say.exposure.bare_offset()
  analysis.report.remedies.response(study): say.exposure.response()
  analysis.report.screening.headline(study): say.screening.headline()
  analysis.report.screening.verdict(study): say.screening.verdict()
  analysis.report.screening.predictions(study): say.screening.predictions()
  analysis.report.screening.dispersion(study): say.screening.dispersion()
  analysis.report.screening.periods(study): say.screening.periods()
  analysis.report.screening.regression(study): say.screening.regression()
  analysis.report.screening.contest(study): say.screening.contest("later")
  analysis.report.screening.excess_contest(study): say.screening.contest("excess")
  analysis.report.severity.pattern(study): say.exposure.severity()
  analysis.report.zeros.headline(study): say.zeros.headline()
  analysis.report.zeros.verdict(study): say.zeros.verdict()
  analysis.report.zeros.offset(study): say.zeros.offset()
  analysis.report.zeros.published_rule(study): say.zeros.published_rule()
  analysis.report.zeros.adjustment(study): say.zeros.adjustment()
  analysis.report.zeros.dispersion(study): say.zeros.dispersion()
  analysis.report.zeros.design_notes(study): say.zeros.design_notes()
  "analysis.report.exposure.by_group(study, ": say.exposure.by_group(
  "analysis.report.overview.downloads(study, ": say.data.files(
  analysis.report.overview.downloads(study): say.data.files()

# Packages that have another name now.
moved:
  _report.earlier: analysis.report

# Folders that an earlier upgrade made. They go into the backup.
retired: [_report/earlier]

# What old code may no longer do, as it spells it. Names gone from `say`, `study` and `_report` need no list.
gone:
  - result.form
  - study.backtest().form
  - table.count  # of the checks that were passed, from the words of their table

# What shows single links. If the author has taken any of these out, the upgraded project shows none.
shows_links:
  - page.sites(
  - say.screening.site(
  - say.screening.linked(
  - say.screening.first(
  - say.screening.headline(
  - say.screening.verdict(
  - say.findings.where_to_look(
  - say.data.files("network-screening"
  - draw.network(
  - screening.top_table(
  - figures.shrinkage(

# Lines that a project's .gitignore needs.
ignored: [/_pdf/, __pycache__/]
