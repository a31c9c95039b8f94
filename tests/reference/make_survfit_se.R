# Writes survfit_se.json: standard errors of R's survival package for the women of Channing House.
# Run it from the repository's root. The competing cause, weights and clusters are artificial.
library(survival)
data <- read.csv("survquant/datasets/data/channing.csv")
data$id <- seq_len(nrow(data)) - 1
data$weight <- 1 + data$id %% 4
data$cluster <- data$id %% 25
data$status <- factor(data$event * (1 + (data$id %% 3 == 0)), 0:2)
data <- subset(data, exit_months > pmax(entry_months, 840) & male == 0)
data$entry <- pmax(data$entry_months, 840)

fits <- list(
  plain = survfit(Surv(exit_months, event) ~ 1, data, conf.type = "log-log"),
  entry = survfit(Surv(entry, exit_months, event) ~ 1, data),
  weights = survfit(Surv(exit_months, event) ~ 1, data, weights = weight, robust = TRUE),
  entry_and_clusters = survfit(
    Surv(entry, exit_months, event) ~ 1, data, weights = weight, id = id, cluster = cluster
  ),
  cause = survfit(Surv(exit_months, status) ~ 1, data),
  entry_and_cause = survfit(Surv(entry, exit_months, status) ~ 1, data, weights = weight, id = id)
)
tables <- lapply(fits, summary, times = seq(900, 1140, 60))
values <- lapply(tables, function(table) if (is.null(table$pstate)) table$std.err else table$std.err[, 2])
values$plain_lower <- tables$plain$lower
values$plain_upper <- tables$plain$upper
texts <- sapply(values, function(value) paste(sprintf("%.12f", value), collapse = ", "))
lines <- paste(sprintf('  "%s": [%s]', names(values), texts), collapse = ",\n")
writeLines(c("{", lines, "}"), "tests/reference/survfit_se.json")
