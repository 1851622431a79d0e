name: Set up compilegate
description: Python, and compilegate from this checkout.
runs:
  using: composite
  steps:
    - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
      with:
        python-version: "3.11"
        cache: pip
        cache-dependency-path: pyproject.toml
    - run: pip install --editable .
      shell: bash
