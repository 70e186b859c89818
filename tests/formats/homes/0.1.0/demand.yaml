data: {source: demand.csv, target: rides, time: day}
model: linear
cv: 3
strategy: random
budget: {trials: 3}
workers: 1
