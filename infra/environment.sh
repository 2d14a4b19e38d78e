#!/usr/bin/env bash
# Manages the Python environment for the Makefile, from the repository's root.
#
#   install      Makes .venv with the Python of .python-version and the libraries of constraints.txt.
#   constraints  Rewrites constraints.txt with the latest release of each library.
set -euo pipefail

version=$(<.python-version)

fail() {
  echo "$1" >&2
  exit 1
}

# Runs the program to find out, because a pyenv shim can exist and fail, and a .venv can outlive its Python.
# Debian ships ensurepip in a separate package, and no environment can be made without it.
is_right_python() {
  [ "$("$1" -c 'import ensurepip, sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)" = "$version" ]
}

# Prints the path of a uv that runs. If the PATH has none, the given Python installs one under .cache.
find_uv() {
  local candidate
  for candidate in uv .cache/uv/bin/uv; do
    if "$candidate" --version >/dev/null 2>&1; then
      echo "$candidate"
      return
    fi
  done
  { "$1" -m venv --clear .cache/uv && .cache/uv/bin/pip install uv; } >/dev/null 2>&1 && echo .cache/uv/bin/uv
}

# Prints the path of the right Python: one that is already on this machine, or else one that uv downloads.
find_python() {
  local candidate uv
  while read -r candidate; do
    # An activated .venv is on the PATH, but it is about to be replaced.
    if [[ $candidate != "$PWD"/.venv/* ]] && is_right_python "$candidate"; then
      echo "$candidate"
      return
    fi
  done < <(type -aP "${PYTHON:-}" "python$version" python3)

  uv=$(find_uv python3) || return
  "$uv" python find --system "$version" 2>/dev/null && return
  "$uv" python install --no-bin "$version" >/dev/null 2>&1 && "$uv" python find --system "$version" 2>/dev/null
}

make_venv() {
  local python
  python=$(find_python) ||
    fail "Install Python $version with its venv module (for example: uv python install $version), then run make again."
  echo "Creating .venv with $python"
  rm -rf .venv
  "$python" -m venv .venv
}

install_libraries() {
  local uv wanted=(--constraint constraints.txt --editable ".[dev]")
  # uv is much faster than pip, but it would pass over a mirror that is named in pip's configuration.
  if [[ $(.venv/bin/python -m pip config list) != *.index-url=* ]] && uv=$(find_uv .venv/bin/python); then
    # Unlike pip, uv compiles nothing unless asked, and importing PyTorch from source takes many seconds.
    "$uv" pip install --compile-bytecode --python .venv/bin/python "${wanted[@]}"
  else
    .venv/bin/python -m pip install "${wanted[@]}"
  fi
}

install() {
  is_right_python .venv/bin/python || make_venv
  # A file also counts as newer than one that does not exist.
  if [ pyproject.toml -nt .venv/installed ] || [ constraints.txt -nt .venv/installed ]; then
    install_libraries
    touch .venv/installed
  fi
}

constraints() {
  local uv pins
  uv=$(find_uv python3) || fail "Install uv, then run make again."
  pins=$("$uv" pip compile pyproject.toml --extra dev --python-version "$version" --python-platform linux \
    --quiet --no-header --no-annotate)
  printf '%s\n' '# The tested version of each library. `make constraints` rewrites this file.' "$pins" >constraints.txt
}

case ${1:-} in
  install | constraints) "$1" ;;
  *) fail "usage: infra/environment.sh install|constraints" ;;
esac
