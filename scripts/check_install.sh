#!/usr/bin/env bash
# Installs a wheel, an sdist and a git URL of the last commit in new environments outside the
# checkout. Each runs the README's example with the newest dependencies, and then with the oldest.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export CARGO_TARGET_DIR=$work/target PIP_QUIET=1

git clone --quiet "$root" source
awk '/^```python/ { on = 1; next } /^```/ { on = 0 } on' source/README.md > example.py
floors=$(grep '^dependencies' source/pyproject.toml | grep -o '[a-z]*>=[0-9.]*' | sed 's/>=/==/')

python3 -m venv builder
builder/bin/pip install maturin
(cd source && ../builder/bin/maturin sdist --out ../sdist)

# pip turns each source into a wheel.
for origin in ./source sdist/*.tar.gz "git+file://$root"; do
    rm -rf wheel
    builder/bin/pip wheel --no-deps --wheel-dir wheel "$origin"
    for age in newest oldest; do
        python3 -m venv --clear user
        # shellcheck disable=SC2046
        user/bin/pip install wheel/*.whl $([ $age = newest ] || echo "$floors")
        echo "$origin, $(user/bin/python -V), NumPy $(user/bin/python -c 'import numpy; print(numpy.__version__)')"
        user/bin/python -W error example.py
    done
done
