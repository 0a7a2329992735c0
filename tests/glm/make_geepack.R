# Writes geepack.json. Run it from this folder with Rscript.
library(geepack)
library(jsonlite)

# Three unbalanced panels. The epilepsy trial is made so by dropping every seventh row.
chicks <- with(ChickWeight, data.frame(
  y = weight, a = Time, b = as.numeric(Diet != "1"), id = as.integer(as.character(Chick)), t = Time
))
bacteria <- with(MASS::bacteria, data.frame(
  y = as.numeric(y == "y"), a = week, b = as.numeric(ap == "a"), id = as.integer(ID), t = week
))
seizures <- with(MASS::epil, data.frame(y = y, a = lbase, b = period, id = subject, t = period))
# Versions of MASS disagree about one count of subject 8.
seizures <- seizures[seq_len(nrow(seizures)) %% 7 != 0 & seizures$id != 8, ]
panels <- list(gaussian = chicks, gamma = chicks, binomial = bacteria, poisson = seizures)
families <- list(
  gaussian = gaussian(), gamma = Gamma("log"), binomial = binomial(), poisson = poisson()
)

cases <- expand.grid(
  family = names(panels), correlation = c("independence", "exchangeable", "ar1"),
  weighted = c(FALSE, TRUE), stringsAsFactors = FALSE
)
fits <- lapply(seq_len(nrow(cases)), function(k) {
  case <- cases[k, ]
  d <- panels[[case$family]]
  d$visit <- as.integer(factor(d$t))
  d$w <- if (case$weighted) 0.5 + (seq_len(nrow(d)) %% 5) / 4 else 1
  d$o <- if (case$weighted) (seq_len(nrow(d)) %% 3) / 10 else 0
  fit <- suppressWarnings(geeglm(
    y ~ a + b + offset(o), families[[case$family]], d, weights = w, id = id, waves = visit,
    corstr = case$correlation, control = geese.control(epsilon = 1e-11, maxit = 500)
  ))
  c(as.list(case), list(
    coef = unname(coef(fit)), std_err = sqrt(diag(fit$geese$vbeta)), rho = sum(fit$geese$alpha)
  ))
})
write_json(fits, "geepack.json", digits = 11, auto_unbox = TRUE)
