# Writes coxph.json and glmnet.json. Run it from this folder with Rscript.
library(survival)
library(glmnet)
library(jsonlite)

# The chronic granulomatous disease trial: recurrent infections as start-stop rows.
d <- cgd
d$months <- ceiling(d$tstop / 30)
d$begin <- ceiling(d$tstart / 30)
d <- d[d$begin < d$months, ]
d$treated <- as.numeric(d$treat != "placebo")
d$w <- 0.5 + (seq_len(nrow(d)) %% 7) / 4
columns <- c("treated", "age", "height", "weight", "steroids")

cases <- expand.grid(
  ties = c("efron", "breslow"), strata = c(FALSE, TRUE), entry = c(FALSE, TRUE),
  weights = c(FALSE, TRUE), stringsAsFactors = FALSE
)
fits <- lapply(seq_len(nrow(cases)), function(k) {
  case <- cases[k, ]
  left <- if (case$entry) "Surv(begin, months, status)" else "Surv(months, status)"
  formula <- reformulate(c(columns, if (case$strata) "strata(hos.cat)"), str2lang(left))
  d$wt <- if (case$weights) d$w else 1
  control <- coxph.control(eps = 1e-13, toler.chol = 1e-14, iter.max = 100)
  d$row <- seq_len(nrow(d))
  fit <- coxph(formula, d, weights = wt, ties = case$ties, control = control, cluster = id)
  by_row <- coxph(formula, d, weights = wt, ties = case$ties, control = control, cluster = row)
  plain <- coxph(formula, d, weights = wt, ties = case$ties, control = control, robust = FALSE)
  hazard <- basehaz(plain, centered = FALSE)
  c(as.list(case), list(
    coef = unname(coef(fit)),
    std_err = unname(sqrt(diag(if (case$weights) by_row$var else fit$naive.var))),
    cluster_std_err = unname(sqrt(diag(fit$var))),
    concordance = unname(plain$concordance["concordance"]),
    hazard = hazard$hazard, time = hazard$time, stratum = as.character(hazard$strata)
  ))
})
write_json(fits, "coxph.json", digits = 11, auto_unbox = TRUE)

X <- as.matrix(d[, c(columns, "propylac", "enum")])
factor <- c(1, 0.5, 2, 1, 0, 1.5, 1) # glmnet rescales these to average 1, as they do here
offset <- d$tstart / 1000
gap <- d$tstop - d$tstart
responses <- list(
  gaussian = log(gap), binomial = d$status, poisson = d$months, gamma = gap,
  breslow = Surv(d$months, d$status), efron = Surv(d$months, d$status)
)
glmnet.control(epsnr = 1e-14, mxitnr = 1000, fdev = 0)
paths <- list()
for (name in names(responses)) for (mix in c(1, 0.4)) {
  # glmnet scales a Gaussian response, which changes the meaning of its ridge term.
  if (name == "gaussian" && mix < 1) next
  cox <- name %in% c("breslow", "efron")
  family <- if (cox) "cox" else if (name == "gamma") Gamma("log") else name
  alphas <- c(0.1, 0.03, 0.01, 0.003, 0.001)
  fit <- glmnet(
    X, responses[[name]], family, weights = d$w, offset = offset, alpha = mix, lambda = alphas,
    penalty.factor = factor, cox.ties = if (cox) name else "breslow",
    control = list(thresh = 1e-20, maxit = 1e8)
  )
  paths[[length(paths) + 1]] <- list(
    model = name, l1_ratio = mix, alphas = alphas, coefs = unname(t(as.matrix(fit$beta)))
  )
}
write_json(paths, "glmnet.json", digits = 11, auto_unbox = TRUE)
