# Writes survfit.json: curves of R's survival package on the Channing House data.
# Run it from the repository's root. The competing cause and the weights are artificial.
library(survival)
data <- read.csv("survquant/datasets/data/channing.csv")
row <- seq_len(nrow(data)) - 1
data$weight <- 1 + row %% 4
data$status <- factor(data$event * (1 + (row %% 3 == 0)), 0:2)
times <- seq(852, 1128, 12)
valid <- subset(data, exit_months > entry_months)
late <- subset(valid, exit_months > 840)

fit_curves <- function(formula, data) {
  sapply(0:1, function(sex) {
    rows <- subset(data, male == sex)
    environment(formula) <- environment()
    fit <- survfit(formula, rows, weights = weight, id = seq_len(nrow(rows)), se.fit = FALSE)
    table <- summary(fit, times = times)
    incidence <- if (is.null(table$pstate)) 1 - table$surv else table$pstate[, 2]
    sprintf("[%s]", paste(sprintf("%.12f", incidence), collapse = ", "))
  })
}
curves <- list(
  entry = fit_curves(Surv(pmax(entry_months, 840), exit_months, event) ~ 1, late),
  cause = fit_curves(Surv(exit_months, status) ~ 1, data),
  entry_and_cause = fit_curves(Surv(pmax(entry_months, 840), exit_months, status) ~ 1, late)
)
lines <- sprintf('  "%s": [\n    %s\n  ]', names(curves), sapply(curves, paste, collapse = ",\n    "))
writeLines(c("{", paste(lines, collapse = ",\n"), "}"), "tests/reference/survfit.json")
