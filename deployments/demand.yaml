# A nightly retune over a table that grows.
data:
  source: tables:rides
  # A real source might be:
  #   source:
  #     query: SELECT * FROM rides
  #     connection: postgresql://analyst:${secret:warehouse-password}@db.example.com/rides
  target: rides
  time: hour
metric: neg_mean_absolute_error
holdout: 14d
budget: {trials: 30, timeout: 5m}
schedule: {cron: "0 3 * * *", timezone: Europe/Berlin}
