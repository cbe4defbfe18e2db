# Sourced by the scripts. Makes .venv hold what they need, and does nothing when it already does.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
venv=$root/.venv

# usage: system_packages NAME...
system_packages() {
  local sudo=()
  [[ $(id -u) == 0 ]] || sudo=(sudo)
  echo "Installing $* from the system's packages" >&2
  if command -v apt-get >/dev/null; then
    ${sudo[@]+"${sudo[@]}"} apt-get update -qq >&2
    ${sudo[@]+"${sudo[@]}"} env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$@" >&2
  elif command -v brew >/dev/null; then
    brew install "$@" >&2
  elif command -v dnf >/dev/null; then
    ${sudo[@]+"${sudo[@]}"} dnf install -y -q "${@/#postgresql/postgresql-server}" >&2
  else
    echo "Install $* and run this again." >&2
    exit 1
  fi
}

# usage: python_packages [EXTRA]
python_packages() {
  local extra=${1:-} python wanted stamp
  wanted=$(cat "$root/pyproject.toml" "$root/constraints.txt" <(echo "$root") | cksum)
  stamp=$venv/.installed-${extra:-base}
  [[ -f $stamp && $(<"$stamp") == "$wanted" ]] && return
  if [[ ! -x $venv/bin/pip ]]; then
    for python in python3 python3.14 python3.13 python3.12 python3.11 ""; do
      [[ -n $python ]] || { echo "convlog needs Python 3.11 or newer." >&2; exit 1; }
      "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
    done
    "$python" -c 'import ensurepip' 2>/dev/null || system_packages python3-venv
    "$python" -m venv "$venv"
  fi
  echo "Installing convlog${extra:+[$extra]} into .venv" >&2
  local install=("$venv/bin/pip" install -q -c "$root/constraints.txt")
  if [[ -n $extra ]]; then # these are many, and uv is among them
    "${install[@]}" uv >&2
    install=("$venv/bin/uv" pip install -q -c "$root/constraints.txt" --python "$venv/bin/python" --compile-bytecode)
  fi
  "${install[@]}" -e "$root${extra:+[$extra]}" >&2
  echo "$wanted" >"$stamp"
}

# As installing would, so that the many processes of a test or a benchmark do not each compile the source again.
compile_source() {
  "$venv/bin/python" -m compileall -q "$root/convlog" "$root/projections" "$root/scripts"
}

postgres_server() {
  PYTHONPATH=$root/scripts "$venv/bin/python" -c 'import lib.cluster as c; c.bin_folder()' 2>/dev/null ||
    system_packages postgresql
}

# Prefers the system's package. If none can be had, the tests that need pgvector fail and say why, and the others run.
pgvector_server() {
  cluster() { PYTHONPATH=$root/scripts "$venv/bin/python" -c "import lib.cluster as c; print(c.$1)"; }
  cluster 'vector_bin_folder()' &>/dev/null && return
  local package
  package=postgresql-$("$(cluster 'bin_folder()')/postgres" --version | sed -E 's/[^0-9]*([0-9]+).*/\1/')-pgvector
  if apt-cache show "$package" &>/dev/null; then
    system_packages "$package"
  elif command -v brew >/dev/null; then
    system_packages pgvector
  fi
  cluster 'vector_bin_folder()' &>/dev/null && return
  if command -v micromamba >/dev/null; then
    echo "Installing Postgres with pgvector into $(cluster VECTOR_PREFIX)" >&2
    micromamba create -q -y -p "$(cluster VECTOR_PREFIX)" -c conda-forge postgresql=18 pgvector >&2
  else
    echo "Neither the system's packages nor micromamba can supply pgvector, so the tests that need it will fail." >&2
  fi
}
