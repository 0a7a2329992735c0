# Times glmnet on the job in the folder given. See ../runner.py for the files.
suppressMessages({library(glmnet); library(survival); library(jsonlite)})
setwd(commandArgs(TRUE)[1])
job <- read_json("job.json")
load <- function(name) {
  file <- paste0(name, ".bin")
  if (file.exists(file)) readBin(file, "double", file.size(file) / 8)
}
X <- if (file.exists("indptr.bin")) {
  sparseMatrix(load("indices"), p = load("indptr"), x = load("X"), dims = c(job$n, job$p), index1 = FALSE)
} else {
  matrix(load("X"), job$n, job$p)
}
y <- load("y")
if (job$model == "cox") {
  y <- if (file.exists("entry.bin")) Surv(load("entry"), load("time"), y) else Surv(load("time"), y)
  if (file.exists("strata.bin")) y <- stratifySurv(y, load("strata"))
}
glmnet.control(fdev = 0, devmax = 1)
arguments <- list(
  family = job$model, alpha = job$l1_ratio, lambda = load("alphas"), standardize = job$standardize,
  cox.ties = "efron", control = list(thresh = if (job$tight) 1e-11 else 1e-7, maxit = 1e8)
)
if (is.null(arguments$lambda)) { # with no grid given, everything is left at glmnet's defaults
  glmnet.control(factory = TRUE)
  arguments$control <- NULL
  if (!is.null(job$points)) { # but for stopping after so many of its 100 alphas
    arguments$nlambda <- job$points
    arguments$lambda.min.ratio <- (if (job$n < job$p) 1e-2 else 1e-4)^((job$points - 1) / 99)
  }
}
fit <- if (file.exists("folds.bin")) {
  arguments$foldid <- load("folds") + 1
  function() do.call(function(...) cv.glmnet(X, y, ...), arguments)
} else {
  function() do.call(function(...) glmnet(X, y, ...), arguments)
}

invisible(glmnet(matrix(sin(1:60), 20), cos(1:20)))
invisible(file.create("started"))
times <- c()
while (length(times) < job$repeats && sum(times) < 1) {
  start <- Sys.time()
  result <- suppressWarnings(fit())
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}
if (inherits(result, "cv.glmnet")) {
  best <- result$index["min", 1]
  result <- list(beta = result$glmnet.fit$beta[, best], a0 = result$glmnet.fit$a0[best])
}
writeBin(c(min(times), as.vector(as.matrix(result$beta))), "coefs.out")
writeBin(as.double(result$a0), "intercepts.out")
