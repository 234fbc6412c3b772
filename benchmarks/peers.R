# Usage: peers.R fixest|pscl DESIGN. Prints the seconds that the fit took and its log-likelihood, as JSON.
# DESIGN holds doubles: rows, columns, then the columns of y, the offset and the design.
arguments <- commandArgs(trailingOnly = TRUE)
file <- file(arguments[2], "rb")
shape <- readBin(file, "double", 2)
data <- as.data.frame(matrix(readBin(file, "double", prod(shape)), shape[1]))
close(file)
terms <- paste(names(data)[-(1:3)], collapse = " + ")  # V3 is the intercept, which R adds itself

fit <- switch(arguments[1],
  fixest = {
    fixest::setFixest_nthreads(parallel::detectCores())
    function() fixest::fenegbin(as.formula(paste("V1 ~", terms)), data, offset = ~V2)
  },
  pscl = function() pscl::zeroinfl(as.formula(paste("V1 ~", terms, "+ offset(V2) | 1")), data, dist = "negbin")
)
seconds <- system.time(model <- fit())[["elapsed"]]
cat(sprintf('{"seconds": %f, "answer": [%f]}\n', seconds, as.numeric(logLik(model))))
