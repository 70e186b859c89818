data: {source: churn.csv, target: churn}
model: mlp
space:
  hidden_layer_sizes: [[8]]
  learning_rate_init: {low: 0.003, high: 0.1, log: true}
  alpha: {low: 0.0001, high: 1, log: true}
metric: neg_log_loss
cv: 2
strategy: {name: pbt, population: 5, steps: 6}
budget: {trials: 10, max_budget: 18}
workers: 1
