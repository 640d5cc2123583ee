# limma's moderated tests of simulated responses. From this folder: Rscript limma.R
# Made with limma 3.54. Where eBayes has the option, it needs legacy = TRUE to give the same.
library(limma)
set.seed(1)
design <- cbind(1, x = 1:8, treated = rep(0:1, 4))
simulate <- function(sd) {
  round(matrix(rnorm(length(sd) * 8), ncol = 8) * sd + outer(rnorm(length(sd)), 1:8 / 4), 2)
}

unequal <- simulate(exp(rnorm(24, sd = 0.8)))
holes <- unequal
holes[cbind(1:12, rep(1:6, 2))] <- NA
holes[13, 4:8] <- NA # No spare rows.
holes[14, ] <- 2 * (1:8) # An exact fit.
equal <- simulate(rep(1, 40))
equal <- equal[abs(lmFit(equal, design)$sigma - 1) < 0.1, ] # So the prior's df are infinite.
cases <- list(unequal = unequal, holes = holes, equal = equal, two = simulate(c(1, 30)))

rows <- lapply(names(cases), function(case) {
  fit <- eBayes(lmFit(cases[[case]], design))
  data.frame(
    case, y = cases[[case]], df_prior = fit$df.prior, sigma = sqrt(fit$s2.post),
    df_test = fit$df.total, t_value = fit$t[, "x"], p_value = fit$p.value[, "x"],
    conf_low = topTable(fit, "x", Inf, sort.by = "none", confint = TRUE)$CI.L,
    f_value = fit[, 2:3]$F
  )
})
write.csv(do.call(rbind, rows), "limma.csv", row.names = FALSE, na = "")
