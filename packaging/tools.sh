# shellcheck shell=bash
# Installs what scripts/release and its tests need: Debian's packages on the machine, and the rest in the cache.

tools=${XDG_CACHE_HOME:-$HOME/.cache}/upi-release
PATH=$tools/bin:$PATH

need_packages() {
  local package missing=() sudo=()
  for package in "$@"; do
    [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  echo "Installing ${missing[*]}"
  [ "$(id -u)" = 0 ] || sudo=(sudo)
  "${sudo[@]}" apt-get -qq update
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends "${missing[@]}" >/dev/null
}

# usage: need_conda NAME PACKAGE...
need_conda() {
  [ "$(cat "$tools/$1/wanted" 2>/dev/null)" != "${*:2}" ] || return 0
  echo "Installing ${*:2}"
  rm -rf "${tools:?}/$1"
  micromamba create --quiet --yes --prefix "$tools/$1" --override-channels --channel conda-forge "${@:2}"
  echo "${*:2}" >"$tools/$1/wanted"
}

need_pip() {
  need_packages python3-venv
  [ -x "$tools/bin/pip" ] || /usr/bin/python3 -m venv "$tools"
  pip install --quiet --disable-pip-version-check "$@"
}

need_zig() {
  need_pip cargo-zigbuild==0.24.1 ziglang==0.15.2
}

has_target() {
  compgen -G "$(rustc --print target-libdir --target "$1")/libstd-*.rlib" >/dev/null
}

# Where rustup has not added the target, this goes on with conda-forge's Rust of the same version, and compiles the
# standard library for it. A library of another version would not do.
need_target() {
  has_target "$1" && return
  command -v micromamba >/dev/null || { echo "Rust lacks a target: run 'rustup target add $1'" >&2 && return 1; }
  local version scratch libraries
  version=$(rustc --version | cut -d' ' -f2)
  need_conda rust "rust=$version" "rust-src=$version"
  PATH=$tools/rust/bin:$PATH
  has_target "$1" && return
  scratch=$(mktemp -d) libraries=$(rustc --print target-libdir --target "$1")
  cargo init --quiet --lib --vcs none --name empty "$scratch"
  CARGO_PROFILE_RELEASE_PANIC=abort RUSTC_BOOTSTRAP=1 cargo build --release -Zbuild-std=std,panic_abort --target "$1" \
    --manifest-path "$scratch/Cargo.toml" --target-dir "$scratch/target"
  mkdir -p "$libraries"
  cp "$scratch/target/$1/release/deps"/lib*.{rlib,rmeta} "$libraries"
  rm -rf "$scratch" "$libraries"/libempty-*
}
