data:
  source: bundled:breast_cancer   # a function in bundled.py; also a file, glob, URL or SQL query
  target: diagnosis
model: [hist_gradient_boosting, linear]
budget: {trials: 20, timeout: 2m}
