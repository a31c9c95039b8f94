# Writes crq.json: quantreg's estimates on the data sets that ship with survquant.
# From the project's root: Rscript tests/reference/make_reference.R

suppressMessages({
  library(quantreg)
  library(survival)
})

read_dataset <- function(name) read.csv(sprintf("survquant/datasets/data/%s.csv", name))
format_vector <- function(x) sprintf("[%s]", paste(sprintf("%.12g", x), collapse = ", "))
format_matrix <- function(x) sprintf("[\n      %s]", paste(apply(x, 2, format_vector), collapse = ",\n      "))
format_string <- function(x) sprintf('"%s"', x)

# `formula` and `options` specify the same model in survquant.
format_case <- function(data, formula, options, q, ...) {
  fields <- c(data = format_string(data), formula = format_string(formula), options = options, q = format_vector(q), ...)
  sprintf("  {\n%s}", paste(sprintf('    "%s": %s', names(fields), fields), collapse = ",\n"))
}

# crq labels each column with the grid point below the one that it solves, and drops the hazard
# below its first point. So the grid starts at zero, and level k * step is in column k.
# Left censoring is right censoring of minus the outcome, at one minus the level.
# Without bootstrap draws, the first level of the process is stored too.
run_peng_huang <- function(data, formula, y, observed, x, q, step, options = "{}", sign = 1, draws = 0) {
  frame <- read_dataset(data)
  y <- sign * eval(y, frame)
  observed <- eval(observed, frame)
  x <- model.matrix(x, frame)[, -1]
  if (draws == 0) q <- sort(c(q, if (sign > 0) step else 1 - step))
  levels <- if (sign > 0) q else 1 - q
  grid <- seq(0, max(levels) + 2 * step, step)
  fit_weighted <- function(weights) {
    path <- suppressWarnings(crq(Surv(y, observed) ~ x, weights = weights, method = "PengHuang", grid = grid))
    sign * path$sol[1 + 1:(ncol(x) + 1), round(levels / step)]
  }
  fields <- c(step = step, params = format_matrix(fit_weighted(rep(1, length(y)))))
  if (draws > 0) {
    set.seed(1)
    build_missing_draw <- function(e) matrix(NA, ncol(x) + 1, length(q))
    bootstrap_params <- replicate(draws, tryCatch(fit_weighted(rexp(length(y))), error = build_missing_draw))
    fields["bse"] <- format_matrix(apply(bootstrap_params, 1:2, sd, na.rm = TRUE))
  }
  format_case(data, formula, options, q, fields)
}

run_powell <- function(data, formula, options, y, limit, x, q, side) {
  frame <- read_dataset(data)
  y <- eval(y, frame)
  limit <- rep_len(eval(limit, frame), length(y))
  x <- model.matrix(x, frame)
  clip_to_limit <- if (side == "left") pmax else pmin
  params <- sapply(q, function(level) {
    coef(suppressWarnings(crq(Curv(y, limit, ctype = side) ~ x[, -1], tau = level, method = "Powell")))
  })
  residuals <- y - clip_to_limit(x %*% params, limit)
  loss <- colSums(residuals * (rep(q, each = length(y)) - (residuals < 0)))
  format_case(data, formula, options, q, params = format_matrix(params), loss = format_vector(loss))
}

mroz <- "nwifeinc + educ + exper + expersq + age + kidslt6 + kidsge6"
recid <- "priors + tserved + felon + alcohol + black + age"
build_formula <- function(text) as.formula(paste("~", text))
left_limit_options <- '{"side": "left", "limit": 0}'

run_process_cases <- function(step, draws) c(
  run_peng_huang("gbsg2", "Surv(np.log(time), cens) ~ horTh + age + tsize + np.log(pnodes)",
             quote(log(time)), quote(cens), ~ horTh + age + tsize + log(pnodes),
             c(0.1, 0.25, 0.4), step, draws = draws),
  run_peng_huang("recid", paste("Surv(np.log(durat), cens == 0) ~", recid),
             quote(log(durat)), quote(cens == 0), build_formula(recid), c(0.1, 0.2, 0.3), step, draws = draws),
  run_peng_huang("rossi", "Surv(np.log(week), arrest) ~ fin + age + prio",
             quote(log(week)), quote(arrest), ~ fin + age + prio, c(0.1, 0.2), step, draws = draws),
  run_peng_huang("mroz", paste("hours ~", mroz), quote(hours), quote(hours > 0), build_formula(mroz),
             c(0.6, 0.75, 0.9), step, left_limit_options, sign = -1, draws = draws)
)

q <- c(0.1, 0.25, 0.5, 0.75, 0.9)
engel <- coef(rq(foodexp ~ income, q, read_dataset("engel")))
sections <- list(
  peng_huang = run_process_cases(0.002, 200),
  peng_huang_coarse = run_process_cases(0.05, 0),
  powell = c(
    run_powell("mroz", paste("hours ~", mroz), left_limit_options, quote(hours), 0, build_formula(mroz),
           c(0.45, 0.5, 0.6, 0.75, 0.9), "left"),
    run_powell("recid", paste("np.log(durat) ~", recid), '{"limit": "log_follow"}',
           quote(log(durat)), quote(log(follow)), build_formula(recid), c(0.1, 0.2, 0.3), "right"),
    run_powell("rossi", "week ~ fin + age + prio", '{"limit": 52}', quote(week), 52,
           ~ fin + age + prio, c(0.1, 0.2), "right")
  ),
  rq = format_case("engel", "foodexp ~ income", "{}", q, params = format_matrix(engel))
)

made_by <- sprintf('"made_by": "quantreg %s on R %s"', packageVersion("quantreg"), getRversion())
json_sections <- sprintf('"%s": [\n%s]', names(sections), sapply(sections, paste, collapse = ",\n"))
writeLines(c("{", paste(c(made_by, json_sections), collapse = ",\n"), "}"), "tests/reference/crq.json")
