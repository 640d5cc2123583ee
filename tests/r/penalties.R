# glmnet's answers on the penguins, for each species. Run through make_answers.py.
suppressMessages({library(glmnet); library(jsonlite)})
arguments <- commandArgs(trailingOnly = TRUE)
penguins <- read.csv(file.path(arguments[1], "penguins.csv"), na.strings = "")
penguins$row <- seq_len(nrow(penguins)) - 1
penguins <- transform(na.omit(penguins), fold = row %% 5 + 1, w = 1 + row %% 3, year = year - 2008)
exact <- list(thresh = 1e-20, maxit = 1e9)
shown <- seq(1, 100, by = 9)

# From the least penalty that zeroes all penalised slopes.
path_of <- function(x, y, w, free, l1_ratio, standardize, intercept) {
  w <- w / sum(w)
  fixed <- cbind(if (intercept) rep(1, length(y)), x[, free, drop = FALSE])
  residuals <- if (ncol(fixed)) lm.wfit(fixed, y, w)$residuals else y
  spread <- if (standardize) sqrt(diag(cov.wt(x, w, method = "ML")$cov)) else 1
  top <- max((abs(colSums(w * x * residuals)) / spread)[!free]) / max(l1_ratio, 0.001)
  depth <- (if (nrow(x) < ncol(x)) 0.01 else 1e-4) / (if (l1_ratio == 0) 1000 else 1)
  top * depth^seq(0, 1, length.out = 100)
}

fit_group <- function(data, formula, l1_ratio = 1, standardize = TRUE, unpenalized = NULL,
                      weights = NULL, bounds = NULL, ...) {
  x <- model.matrix(as.formula(formula), data)
  intercept <- colnames(x)[1] == "(Intercept)"
  if (intercept) x <- x[, -1]
  y <- data$body_mass_g
  w <- if (is.null(weights)) rep(1, length(y)) else data[[weights]]
  free <- colnames(x) %in% unpenalized
  limit <- function(side, none) sapply(colnames(x), function(name) c(bounds[[name]][side], none)[1])
  penalty <- path_of(x, y, w, free, l1_ratio, standardize, intercept)
  cv <- cv.glmnet(
    x, y, w, foldid = data$fold, alpha = l1_ratio, standardize = standardize, intercept = intercept,
    lambda = penalty * mean(!free),  # glmnet scales its factors to average 1.
    penalty.factor = as.numeric(!free), lower.limits = limit(1, -Inf), upper.limits = limit(2, Inf),
    control = exact
  )
  estimates <- unname(t(as.matrix(coef(cv$glmnet.fit))))
  if (!intercept) estimates <- estimates[, -1]
  n_nonzero <- unname(colSums(abs(as.matrix(cv$glmnet.fit$beta)) > 1e-9))  # It leaves rounding at the top.
  list(
    penalty = penalty[shown], estimates = estimates[shown, ], n_nonzero = n_nonzero[shown],
    cv_rmse = sqrt(cv$cvm[shown]), cv_mse_std_error = cv$cvsd[shown],
    cv = list(penalty = penalty[cv$index[1]], estimates = estimates[cv$index[1], ]),
    cv_1se = list(penalty = penalty[cv$index[2]], estimates = estimates[cv$index[2], ])
  )
}

plain <- "body_mass_g ~ bill_length_mm + bill_depth_mm + flipper_length_mm + year + sex"
through_zero <- "body_mass_g ~ 0 + bill_length_mm + bill_depth_mm + year"
wide <- paste("body_mass_g ~", paste0("sin(", 1:18, " * bill_length_mm)", collapse = " + "))
cases <- list(
  lasso = list(formula = plain),
  ridge = list(formula = plain, l1_ratio = 0),
  weighted_net = list(formula = plain, l1_ratio = 0.3, weights = "w"),
  raw = list(formula = plain, l1_ratio = 0.6, standardize = FALSE),
  unpenalized = list(formula = plain, l1_ratio = 0.8, unpenalized = "bill_depth_mm"),
  bounded = list(formula = plain, bounds = list(year = c(0, 5), bill_depth_mm = c(-1, 40))),
  through_zero = list(formula = through_zero, l1_ratio = 0.5, weights = "w"),
  wide = list(formula = wide, l1_ratio = 0.9, subset = "row >= 20 & row < 35")
)
answers <- lapply(cases, function(options) {
  data <- if (is.null(options$subset)) penguins else subset(penguins, eval(str2lang(options$subset)))
  groups <- lapply(unname(split(data, data$species)), function(d) do.call(fit_group, c(list(d), options)))
  list(options = options, groups = groups)
})
write_json(answers, arguments[2], digits = I(11), auto_unbox = TRUE)
