# Draws a seeded sweep and writes the law that R's survreg fits to it.
# From this folder: Rscript scaling.R
library(survival)
set.seed(2027)

runs <- expand.grid(seed = 1:4, weight_decay = c(0.1, 0.3, 1, 3), width = c(32, 128))
truth <- with(runs, exp(8.5 - 1.2 * log(weight_decay) - 0.5 * log(width) + 0.4 * rnorm(nrow(runs))))
runs$crossing <- 200 * ceiling(truth / 200) # the evaluation that sees it
runs$watched <- ifelse(runs$seed == 4, 1000, 6000)
crossed <- runs$crossing <= runs$watched
lower <- ifelse(crossed, ifelse(runs$crossing > 200, runs$crossing - 200, NA), runs$watched)
upper <- ifelse(crossed, runs$crossing, NA)
stopifnot(anyNA(lower), anyNA(upper))

fit <- survreg(Surv(lower, upper, type = "interval2") ~ log(weight_decay) + log(width), runs, dist = "lognormal")
write.csv(runs, "sweep.csv", row.names = FALSE)
law <- data.frame(estimate = c(coef(fit), sigma = fit$scale), se = c(sqrt(diag(vcov(fit)))[1:3], NA))
write.csv(law, "law.csv")
