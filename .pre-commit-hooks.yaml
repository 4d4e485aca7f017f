- id: torchmatrix-check
  name: torchmatrix check
  description: Fail where a file's versions of PyTorch and its training libraries are broken together.
  entry: torchmatrix-check-files
  language: python
  require_serial: true
  files: (^|/)(requirements[^/]*\.(txt|in)|requirements/[^/]+\.(txt|in)|pyproject\.toml|setup\.(py|cfg)|environment\.ya?ml|pixi\.toml|Pipfile|(uv|poetry|Pipfile)\.lock)$
