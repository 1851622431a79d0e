name: Set up compilegate
description: Python, and compilegate from this checkout.
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v5
      with:
        python-version: "3.11"
        cache: pip
        cache-dependency-path: pyproject.toml
    - run: pip install --editable . uv
      shell: bash
