data: {source: churn.csv, target: churn}
model: linear
cv: 3
strategy: random
budget: {trials: 3}
workers: 1
