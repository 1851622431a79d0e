name: Let git push
description: Git reads the token from a step's environment, so that no file holds it while models run.
runs:
  using: composite
  steps:
    - shell: bash
      run: |
        # shellcheck disable=SC2016
        git config "credential.$GITHUB_SERVER_URL.helper" \
          '!f() { echo username=x-access-token; echo "password=$GITHUB_TOKEN"; }; f'
