# fixest's robust errors on a small, untidy panel. Run: Rscript tests/r/fixest.R tests/r/fixest.json
suppressMessages({ library(fixest); library(jsonlite) })
set.seed(7)
n <- 150
panel <- data.frame(worker = sample(45, n, TRUE), firm = sample(12, n, TRUE), year = sample(2001:2008, n, TRUE))
# A chain of singletons: the first row is alone in its worker and year, and leaves the second alone in its firm.
panel[1:2, ] <- data.frame(worker = c(99, 1), firm = 99, year = c(2020, 2001))
panel <- transform(panel, team = worker %/% 3, town = sample(9, n, TRUE), w = round(runif(n, 0.5, 3), 2))
panel <- transform(panel, x = round(rnorm(n) + worker / 20, 3), z = round(rnorm(n) + firm %% 3, 3))
panel$y <- with(panel, round(x - z / 2 + sin(worker) + cos(firm) + rnorm(n) * (1 + abs(x)), 3))
panel$x[c(10, 20)] <- NA

covariances <- list(
  "HC1" = "hetero", "cluster:worker" = ~worker, "cluster:team" = ~team, "cluster:town" = ~town,
  "cluster:worker,year" = ~ worker + year, "cluster:town,firm" = ~ town + firm,
  "driscoll-kraay:2:year" = DK(2) ~ year
)
cases <- expand.grid(
  effects = c("worker", "firm^year", "worker + firm", "worker + firm + year"),
  vcov = names(covariances), weighted = c(FALSE, TRUE), stringsAsFactors = FALSE
)
answers <- lapply(seq_len(nrow(cases)), function(k) with(cases[k, ], {
  fit <- suppressWarnings(feols(
    as.formula(paste("y ~ x + z |", effects)), panel, weights = if (weighted) ~w,
    vcov = covariances[[vcov]], fixef.tol = 1e-11, notes = FALSE
  ))
  table <- unname(fit$coeftable)
  list(
    effects = effects, vcov = vcov, weighted = weighted, estimate = table[, 1],
    std_error = table[, 2], p_value = table[, 4], df_test = degrees_freedom(fit, "t")
  )
}))
write_json(
  list(version = format(packageVersion("fixest")), panel = as.list(panel), answers = answers),
  commandArgs(TRUE)[1], auto_unbox = TRUE, digits = 12, na = "null"
)
