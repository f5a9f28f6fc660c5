name: Set up the runner
description: Installs Python, micromamba, the system packages, and nox in .venv.

runs:
  using: composite
  steps:
    # Each environment with torch's CUDA wheels takes several gigabytes.
    - name: Make room on the disk
      run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup
      shell: bash
    - uses: actions/setup-python@v5
      with:
        python-version: "3.11"
    - uses: mamba-org/setup-micromamba@v2
    - name: Install the system packages
      run: |
        sudo apt-get update -qq
        sudo xargs -a requirements/debian.txt apt-get install -y -qq --no-install-recommends
      shell: bash
    - name: Install the test requirements
      run: make .venv/test.done .venv/nox.done
      shell: bash
