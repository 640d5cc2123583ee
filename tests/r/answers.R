# R's answers on the example data. Run through make_answers.py, which passes a folder of CSV files.
suppressMessages({
  library(car); library(sandwich); library(lmtest); library(leaps); library(jsonlite)
})
arguments <- commandArgs(trailingOnly = TRUE)
read <- function(name) read.csv(file.path(arguments[1], paste0(name, ".csv")), na.strings = "")
penguins <- read("penguins")
gapminder <- read("gapminder")
rows <- seq(1, 344, by = 37)

describe_fit <- function(formula, weights = NULL, hypothesis = NULL) {
  data <- penguins
  data$w <- if (is.null(weights)) 1 else data[[weights]]
  data$row <- seq_len(nrow(data))
  data <- data[complete.cases(data[c(all.vars(as.formula(formula)), "w")]), ]
  fit <- lm(as.formula(formula), data, weights = w)
  s <- summary(fit)
  at <- which(data$row %in% rows)
  new <- transform(data[at, ], flipper_length_mm = flipper_length_mm + 3)
  predicted <- predict(fit, new, se.fit = TRUE, interval = "prediction", weights = new$w)
  X <- model.matrix(fit) * sqrt(data$w)
  y <- model.response(model.frame(fit)) * sqrt(data$w)
  e <- weighted.residuals(fit)
  moment <- function(k) mean((e - mean(e))^k)
  jarque_bera <- length(e) / 6 * (moment(3)^2 / moment(2)^3 + (moment(4) / moment(2)^2 - 3)^2 / 4)
  robust <- c(
    sapply(c("HC0", "HC1", "HC2", "HC3"), function(type) vcovHC(fit, type = type), simplify = FALSE),
    list(
      cluster = vcovCL(fit, cluster = data$bill_depth_mm %/% 0.5, type = "HC1"),
      newey_west = NeweyWest(fit, lag = 3, prewhite = FALSE),
      ordered = NeweyWest(fit, lag = 2, prewhite = FALSE, order.by = data$year)
    )
  )
  slopes <- setdiff(names(coef(fit)), "(Intercept)")
  inflation <- as.matrix(suppressWarnings(suppressMessages(vif(fit))))
  list(
    formula = formula, weights = weights, hypothesis = hypothesis, names = names(coef(fit)),
    tidy = unname(cbind(coef(s), confint(fit, level = 0.9))), cov = unname(vcov(fit)),
    glance = c(s$r.squared, s$adj.r.squared, s$sigma, s$fstatistic[[1]], logLik(fit), AIC(fit), BIC(fit)),
    rows = data$row[at] - 1,
    augment = unname(cbind(
      fitted(fit), resid(fit), hatvalues(fit), rstandard(fit), rstudent(fit), cooks.distance(fit),
      dffits(fit), dfbetas(fit)
    )[at, ]),
    predict = unname(cbind(predicted$fit, predicted$se.fit)),
    anova1 = unname(as.matrix(anova(fit))), anova2 = unname(as.matrix(Anova(fit))),
    vif = unname(inflation[, 1]),
    wald = unlist(linearHypothesis(fit, hypothesis)[2, c("Df", "F", "Pr(>F)")], use.names = FALSE),
    diagnose = unname(c(
      pchisq(jarque_bera, 2, lower.tail = FALSE), bptest(y ~ 0 + X)$p.value,
      resettest(y ~ 0 + X)$p.value, sum(diff(e)^2) / sum(e^2), sum((e / (1 - hatvalues(fit)))^2),
      max(hatvalues(fit)), max(cooks.distance(fit))
    )),
    robust = lapply(robust, function(V) list(
      errors = unname(sqrt(diag(V))),
      f = linearHypothesis(fit, slopes, vcov. = V)$F[2],
      wald = linearHypothesis(fit, hypothesis, vcov. = V)$F[2]
    ))
  )
}

fits <- list(
  describe_fit("body_mass_g ~ flipper_length_mm + bill_length_mm + bill_depth_mm", NULL,
               c("flipper_length_mm = 2 * bill_length_mm", "bill_depth_mm = 1")),
  describe_fit("log(body_mass_g) ~ flipper_length_mm * species + sex", "bill_depth_mm",
               "flipper_length_mm = 0.004"),
  describe_fit("body_mass_g ~ 0 + species + flipper_length_mm + sex", "bill_length_mm",
               "flipper_length_mm = 20"),
  describe_fit("bill_length_mm ~ 0 + flipper_length_mm + bill_depth_mm", NULL,
               "flipper_length_mm + bill_depth_mm = 0"),
  describe_fit("body_mass_g ~ poly(flipper_length_mm, 3) + scale(bill_depth_mm) * sex + bill_length_mm",
               "bill_depth_mm", "bill_length_mm = 10"),
  describe_fit("body_mass_g ~ (species + sex + flipper_length_mm)^2 + factor(year)", NULL,
               "flipper_length_mm = 0")
)

names_of <- function(formula) {
  list(formula = formula, names = colnames(model.matrix(as.formula(formula), penguins)))
}
codings <- lapply(paste("body_mass_g ~", c(
  "species:sex", "0 + species:sex", "species/sex", "year:species + sex", "0 + year + sex * species",
  "(year + sex + island)^3 - year:sex", "year * species - 1", "sex %in% species + species",
  "year:sex + year:species", "(sex + species):(year + bill_depth_mm)", "species:sex + sex:island",
  "poly(year, 2):sex + sex", "(species + sex)/year", "-1 + year:sex + species"
)), names_of)

complete <- na.omit(penguins)
search <- regsubsets(
  lifeExp ~ year + pop + gdpPercap + log(pop) + log(gdpPercap) + sqrt(gdpPercap) + sqrt(pop) + sin(year),
  gapminder[gapminder$continent == "Africa", ], nbest = 8, nvmax = 8
)
found <- summary(search)
best <- function(scores) lapply(order(scores)[1:3], function(k) names(which(found$which[k, -1])))
scope <- body_mass_g ~ (species + sex + flipper_length_mm)^2 + island + bill_length_mm + bill_depth_mm + year
steps <- list()
for (direction in c("forward", "backward", "both")) for (criterion in c("aic", "bic")) {
  start <- lm(if (direction == "backward") scope else body_mass_g ~ 1, complete)
  k <- if (criterion == "aic") 2 else log(nrow(complete))
  chosen <- step(start, list(lower = ~1, upper = scope), direction = direction, k = k, trace = 0)
  steps[[paste(direction, criterion)]] <- list(terms = labels(terms(chosen)), aic = AIC(chosen))
}

nested <- paste("body_mass_g ~", c("1", "species", "species * sex + year", "species + sex"))
answers <- list(
  versions = sapply(c("base", "car", "sandwich", "lmtest", "leaps"), function(p) format(packageVersion(p)), simplify = FALSE),
  fits = fits, codings = codings, leaps = list(bic = best(found$bic), adj_r_squared = best(-found$adjr2)),
  steps = steps,
  nested = list(formulas = nested, table = unname(as.matrix(do.call(anova, lapply(nested, lm, complete))))),
  adjusted = sapply(c("fdr", "bonferroni"), function(method) unname(p.adjust(
    sapply(split(gapminder, gapminder$continent), function(d) coef(summary(lm(lifeExp ~ pop, d)))[2, 4]), method
  )), simplify = FALSE)
)
write_json(answers, arguments[2], digits = I(13), auto_unbox = TRUE, null = "null", na = "null")
