# A weekly choice between models, which a person promotes. The table is fixed, so every run after
# the first is skipped until this file changes.
data:
  source: tables:breast_cancer
  target: target
model: [linear, random_forest]
metric: roc_auc
budget: {trials: 20, timeout: 2m}
promote: manual
schedule: {cron: "0 4 * * 1"}
