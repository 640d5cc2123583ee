# R's answers for formula functions. Run as: Rscript tests/r/formulas.R tests/r/formulas.json
# It needs jsonlite, and R 4.3 or later, whose splines move knots off a tied boundary.
suppressWarnings(library(splines))
set.seed(1)
n <- 120
data <- data.frame(
  g = sample(c("p", "q", "r"), n, TRUE), x = round(rexp(n) * 3, 2), z = round(runif(n, 1, 4), 2),
  h = sample(c("a", "b", "c"), n, TRUE), k = sample(c(2, 10), n, TRUE), w = sample(0:5, n, TRUE)
)
data$tied <- pmax(data$x - 1.2, 0)
data$y <- round(sin(data$x) + data$z + rnorm(n), 3)
data$x[c(3, 50)] <- NA
data$y[c(9, 77, 101)] <- NA
new <- data.frame(x = c(-2, 0.5, 3, 7, 40), z = c(1, 2, 3, 4, 9), h = c("a", "b", "c", "a", "b"), k = 10)
new$tied <- new$x

formulas <- c(
  "y ~ ns(x)", "y ~ ns(x, 2)", "y ~ ns(x, df=3) + z", "y ~ ns(x, df=5)", "y ~ ns(tied, df=5)",
  "y ~ 0 + ns(x, df=4, intercept=TRUE)", "y ~ ns(x, knots=c(1, 3))", "y ~ ns(log(z), df=3) * k",
  "y ~ ns(x, df=4, Boundary.knots=c(0.5, 5))", "y ~ ns(x, knots=1:3, Boundary.knots=c(0.5, 5))",
  "y ~ bs(x)", "y ~ bs(x, df=5)", "y ~ bs(x, df=4, degree=1)", "y ~ bs(z, df=6, degree=5)",
  "y ~ bs(tied, df=5, degree=2)", "y ~ 0 + bs(x, df=5, intercept=TRUE)",
  "y ~ bs(x, knots=2, degree=2, Boundary.knots=c(0.5, 5))",
  "y ~ x + offset(z)", "y ~ ns(x, 3) + offset(log(z)) + offset(x / 2)", "y ~ h + offset(2 * x)",
  "y ~ cut(x, c(-Inf, 1, 3, Inf))", "y ~ cut(z, 1:4, right=FALSE, include.lowest=TRUE)",
  "y ~ interaction(h, k)", "y ~ relevel(factor(h), ref='b') * z", "y ~ C(factor(h), contr.sum) * z",
  "y ~ ifelse(z > 2, 'high', 'low') + ifelse(h == 'a', x, -z)", "y ~ I(k %in% 2:4) + I(x %/% 2)",
  "y ~ pmax(x, z, 2) + pmin(x, 1) + round(z, 1) + log(z, 3) + sin(pi * x)"
)

answer <- function(formula, key) {
  rows <- data[data$g == key & data$w > 0, ]
  rows <- rows[complete.cases(rows[names(rows) %in% all.vars(as.formula(formula))]), ]
  fit <- lm(as.formula(formula), rows, weights = w)
  predicted <- predict(fit, new, se.fit = TRUE)
  list(
    estimate = I(unname(coef(fit))), std_error = I(unname(sqrt(diag(vcov(fit))))),
    predicted = unname(predicted$fit), se_fit = unname(predicted$se.fit)
  )
}

answers <- suppressWarnings(sapply(formulas, function(f) lapply(c("p", "q", "r"), answer, formula = f), simplify = FALSE))
jsonlite::write_json(
  list(data = data, new = new, answers = answers), commandArgs(trailingOnly = TRUE),
  dataframe = "columns", digits = I(13), na = "null"
)
