n_attempts: 10
n_concurrent_trials: 20
# A trial that the quota refuses starts again, until there is room for it.
retry:
  max_retries: 100
  include_exceptions: [RateLimitException]
environment:
  type: e2b
agents:
  - name: oracle
