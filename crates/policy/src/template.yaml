# What the agent may do. `proxenos validate` checks this file, and `proxenos run` enforces it.
apiVersion: proxenos/v1

sandbox:
  # command: [python3, agent.py]   # or give it each time: proxenos run -- COMMAND
  # memory_mb: 2048
  filesystem:
    write: [.]                     # paths start at this file
    # read: [~/datasets]
    # deny: [.env]
  network:
    allowed_hosts: []              # such as [api.github.com, "*.example.com", "localhost:5432"]

# credentials:                     # the only variables of yours that the agent gets
#   - name: GITHUB_TOKEN

# limits:
#   max_duration_seconds: 3600
