# Draws seeded survival data and writes what R's survival package makes of it.
# From this folder: Rscript make.R
library(survival)
set.seed(2026)

# Crossing times on a grid of 200 epochs, so that some tie, watched for `watched` epochs.
arm <- function(sample, config, median, sigma, watched) {
  crossing <- 200 * ceiling(rlnorm(length(watched), log(median), sigma) / 200)
  data.frame(sample, config, time = pmin(crossing, watched), event = as.integer(crossing <= watched))
}
cut_short <- function(runs) pmin(200 * sample(400, runs, replace = TRUE), 50000)
runs <- rbind(
  arm("ten-seeds", "a", 45000, 0.4, rep(50000, 10)), # censored only at the horizon
  arm("ten-seeds", "b", 20000, 0.8, rep(50000, 10)),
  arm("cut-short", "a", 25000, 1.0, cut_short(60)), # censored at any time
  arm("cut-short", "b", 15000, 1.2, cut_short(45)),
  arm("ties", "a", 700, 0.4, rep(c(400, 600, 50000), 4)), # crossings and censoring at one epoch
  arm("ties", "b", 900, 0.4, rep(50000, 12))
)
horizons <- list("ten-seeds" = c(40000, 50000), "cut-short" = c(10100, 50000), "ties" = c(900, 50000))
with(runs[runs$sample == "ties", ], stopifnot(any(time[event == 0] %in% time[event == 1])))

curves <- means <- tests <- NULL
for (name in names(horizons)) {
  both <- runs[runs$sample == name, ]
  for (config in c("a", "b")) {
    fit <- survfit(Surv(time, event) ~ 1, both[both$config == config, ])
    curves <- rbind(curves, with(summary(fit, censored = TRUE), data.frame(
      sample = name, config, time, at_risk = n.risk, events = n.event, censored = n.censor,
      survival = surv, se = std.err, lo = lower, hi = upper
    )))
    for (horizon in horizons[[name]]) {
      row <- summary(fit, rmean = horizon)$table
      means <- rbind(means, data.frame(
        sample = name, config, horizon, rmst = row[["rmean"]], se = row[["se(rmean)"]],
        median = row[["median"]], median_lo = row[["0.95LCL"]], median_hi = row[["0.95UCL"]]
      ))
    }
  }
  test <- survdiff(Surv(time, event) ~ config, both)
  z <- (test$obs[1] - test$exp[1]) / sqrt(test$var[1, 1])
  tests <- rbind(tests, data.frame(sample = name, z, chi2 = test$chisq, p = test$pvalue))
}

made_by <- sprintf("# Written by make.R with R %s and survival %s", getRversion(), packageVersion("survival"))
tables <- list(runs = runs, curves = curves, means = means, logrank = tests)
for (name in names(tables)) {
  text <- capture.output(write.csv(tables[[name]], row.names = FALSE, quote = FALSE))
  writeLines(c(made_by, text), paste0(name, ".csv"))
}
