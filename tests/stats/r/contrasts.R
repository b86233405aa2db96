# Writes what R's survRM2 makes of the seeded data that make.R drew.
# From this folder: Rscript contrasts.R
library(survRM2)

runs <- read.csv("runs.csv", comment.char = "#")
horizons <- unique(read.csv("means.csv", comment.char = "#")[c("sample", "horizon")])
rows <- NULL
for (i in seq_len(nrow(horizons))) {
  both <- runs[runs$sample == horizons$sample[i], ]
  if (horizons$horizon[i] > max(both$time)) next # which survRM2 refuses
  fit <- rmst2(both$time, both$event, as.integer(both$config == "a"), tau = horizons$horizon[i])
  arms <- rbind(fit$RMST.arm1$rmst, fit$RMST.arm0$rmst)
  values <- rbind(cbind(arms[, -2], NA), fit$unadjusted.result)
  colnames(values) <- c("estimate", "lo", "hi", "p")
  quantity <- c("a", "b", "difference", "ratio", "lost_ratio")
  rows <- rbind(rows, data.frame(horizons[i, ], quantity, values, row.names = NULL))
}

made_by <- sprintf("# Written by contrasts.R with R %s and survRM2 %s", getRversion(), packageVersion("survRM2"))
writeLines(c(made_by, capture.output(write.csv(rows, row.names = FALSE, quote = FALSE))), "contrasts.csv")
