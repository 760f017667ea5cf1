name: jaffle
profile: jaffle
flags:
  send_anonymous_usage_stats: false
models:
  jaffle:
    staging:
      +schema: staging
    marts:
      +materialized: table
seeds:
  jaffle:
    payment_methods:
      +column_types:
        fee: decimal(5, 3)
