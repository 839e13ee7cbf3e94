# The same checks as CI's first stage, with the versions in constraints.txt.
repos:
  - repo: local
    hooks:
      - id: lint
        name: scripts/lint
        entry: scripts/lint
        language: system
        pass_filenames: false
        always_run: true
