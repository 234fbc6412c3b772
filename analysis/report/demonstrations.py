"""Sentences and tables for the evidence about the method itself."""

from analysis.diagnostics.zeros import ZeroCheck
from analysis.errors import Unavailable
from analysis.report.text import MODEL_NAMES, counted, interval, number, percent, shown, significant, table
from analysis.study import Study

_SAMPLES = {"random": "Random", "thinned": "1:10", "capped": "1:10, capped", "weighted": "1:10, weighted"}


@shown
def reference(study: Study) -> str:
    result = study.reference()
    difference = result.largest_difference
    size = "less than 0.001" if difference < 0.001 else significant(difference, 2)
    agreement = "agree" if difference < 0.01 else "**do not agree**"
    return (
        f"On {counted(result.rows, 'row')} the two programs {agreement}: the largest difference in any "
        f"coefficient of the mean is {size} standard errors."
    )


@shown
def reference_table(study: Study) -> str:
    rows = (
        {
            "Model": MODEL_NAMES[model],
            "Quantity": quantity,
            "crashfreq": number(ours, 5),
            "statsmodels": number(theirs, 5),
        }
        for model, quantity, ours, theirs in study.reference().table.itertuples(index=False)
    )
    return table(rows, left=2)


@shown
def recovery(study: Study) -> str:
    result = study.recovery()
    value, se, _ = result.estimate
    error = abs(value / result.planted - 1)
    return (
        f"In {number(result.rows)} **simulated** rows with α = {number(result.planted, 3)} planted (Var = μ + αμ²), "
        f"the estimate is {interval(value, se, 3)}. The error is {percent(error, 2)}, "
        f"{'within' if error <= 0.01 else '**outside**'} the 1% that we ask for."
    )


@shown
def counterexamples(study: Study) -> str:
    result = study.counterexamples()

    def outcome(zeros: ZeroCheck) -> str:
        return f"a gap of {number(zeros.gap, sign=True)} (adjusted *z* = {number(zeros.adjusted_z, 1)})"

    return (
        f"Two **simulated** networks of {number(result.rows)} rows illustrate this. "
        "A gap is observed minus expected zeros. In the first network, "
        f"{percent(result.pi, 0)} of rows are structural zeros, and plain NB leaves {outcome(result.inflated)}. "
        f"The second is pure NB with a traffic exponent of {result.exponent:g}. NB with the fixed offset leaves "
        f"{outcome(result.wrong_mean)}, and with free exponents {outcome(result.right_mean)}."
    )


@shown
def downsampling(study: Study) -> str:
    result, account = study.downsampling().set_index("sample"), study.account()
    ratio = result.predicted_over_observed
    if ratio.isna().any():
        raise Unavailable("There are too few collisions to fit the samples.")
    if result.rows["thinned"] == account.rows:
        zeros = number(account.zeros / (account.rows - account.zeros), 1)
        return (
            f"This network has only {zeros} zeros for each row with a collision, so the 1:10 rule removes none and "
            f"does no harm here. The capped sample predicts {number(ratio['capped'], 2)} times the observed collisions."
        )
    return (
        f"The 1:10 sample has {percent(result.zero_share['thinned'])} zeros, against "
        f"{percent(account.zeros / account.rows)} in the network. Its fit predicts {number(ratio['thinned'], 2)} times "
        f"the observed collisions, and the capped sample's {number(ratio['capped'], 2)} times. With weights the ratio "
        f"is {number(ratio['weighted'], 2)}, and from a random sample it is {number(ratio['random'], 2)}."
    )


@shown
def downsampling_table(study: Study) -> str:
    return table(
        {"Sample": _SAMPLES[row.sample], "Rows": number(row.rows), "Zeros in sample": percent(row.zero_share)}
        | {"Predicted ÷ observed collisions": number(row.predicted_over_observed, 2)}
        | {"Observed − expected zeros": number(row.zero_gap, sign=True)}
        for row in study.downsampling().itertuples()
    )
