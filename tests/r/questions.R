# The answers of car and emmeans on made-up groups. Run as: Rscript questions.R questions.json
suppressMessages({library(car); library(emmeans); library(sandwich); library(jsonlite)})
set.seed(7)
n <- 72
data <- data.frame(
  g = rep(c("full", "no_baseline", "empty_cell"), each = n),
  a = rep(c("p", "q", "r", "s"), length.out = 3 * n), b = rep(c("u", "v", "w"), length.out = 3 * n),
  x = round(runif(3 * n, 1, 9), 2), z = rbinom(3 * n, 1, 0.3), w = round(runif(3 * n, 0.5, 3), 1),
  firm = sample(30, 3 * n, replace = TRUE)
)
data$y <- round(with(data, 3 + x * (1 + (a == "q") / 2) + (b == "v") * (a == "r") + z + rnorm(3 * n) * sqrt(x)), 2)
data$x[sample(3 * n, 20)] <- NA
data$b[sample(3 * n, 8)] <- NA
data <- subset(data, !(g == "no_baseline" & a == "p") & !(g == "empty_cell" & a == "q" & b %in% "v"))
rownames(data) <- NULL
formulas <- c(
  "y ~ a * b + log(x) + z", "y ~ a * x + b", "y ~ a * poly(x, 2) + b:z + z + b", "y ~ a + a:b + x",
  "y ~ 0 + a + b * x"
)

tests <- function(table) {
  table <- table[!rownames(table) %in% c("(Intercept)", "Residuals"), ]
  list(
    term = I(rownames(table)), df = I(table$Df), sum_sq = I(as.numeric(table[["Sum Sq"]])),
    f_value = I(table[[grep("^F", names(table))]]), p_value = I(table[["Pr(>F)"]])
  )
}

answer <- function(formula, group, weighted) {
  rows <- data[data$g == group, ]
  rows <- rows[complete.cases(rows[all.vars(as.formula(formula))]), ]
  if (!weighted) rows$w <- 1
  options(contrasts = c("contr.sum", "contr.poly"))
  fit <- lm(as.formula(formula), rows, weights = w)
  covariances <- list(classical = NULL, HC1 = vcovHC(fit, "HC1"))
  if (weighted) covariances <- list(classical = NULL, cluster = vcovCL(fit, rows$firm, type = "HC1"))
  # With an empty cell, only treatment coding leaves out the column that stands for it.
  options(contrasts = c("contr.treatment", "contr.poly"))
  plain <- lm(as.formula(formula), rows, weights = w)
  at <- list(x = weighted.mean(rows$x, rows$w), z = weighted.mean(rows$z, rows$w))
  lapply(names(covariances), function(kind) {
    V <- covariances[[kind]]
    df <- if (kind == "cluster") length(unique(rows$firm)) - 1 else fit$df.residual
    test <- function(model, type, V) {
      tests(if (is.null(V)) Anova(model, type = type) else
        car:::Anova.default(model, type = type, test.statistic = "F", vcov. = V, error.df = df, singular.ok = TRUE))
    }
    plain_V <- switch(kind, HC1 = vcovHC(plain, "HC1"), cluster = vcovCL(plain, rows$firm, type = "HC1"))
    grid <- ref_grid(fit, at = at, data = rows, nesting = NULL, vcov. = if (is.null(V)) vcov(fit, complete = FALSE) else V)
    means <- emmeans(grid, "a", df = df)
    m <- summary(means, level = 0.9)
    pairs <- summary(contrast(means, "revpairwise"), adjust = "holm", df = df)
    list(
      formula = formula, group = group, weighted = weighted, vcov = kind,
      type2 = test(plain, 2, plain_V), type3 = if (!anyNA(coef(fit))) test(fit, 3, V),
      means = list(a = m$a, mean = m$emmean, std_error = m$SE, conf_low = m$lower.CL, conf_high = m$upper.CL),
      contrasts = list(contrast = pairs$contrast, estimate = pairs$estimate, std_error = pairs$SE, p_adjusted = pairs$p.value)
    )
  })
}

cases <- expand.grid(formula = formulas, group = unique(data$g), weighted = c(FALSE, TRUE), stringsAsFactors = FALSE)
answers <- suppressMessages(unlist(Map(answer, cases$formula, cases$group, cases$weighted), FALSE, FALSE))
versions <- sapply(c("base", "car", "emmeans", "sandwich"), function(name) format(packageVersion(name)), simplify = FALSE)
write_json(
  list(versions = versions, data = as.list(data), answers = answers), commandArgs(TRUE)[1],
  auto_unbox = TRUE, digits = I(12), na = "null", null = "null"
)
