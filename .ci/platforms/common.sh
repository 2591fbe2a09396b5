# Shared by arm64.sh and windows.sh, which set `name` first. This machine's python3 must be 3.11.
set -euo pipefail
project=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
home=$HOME/.cache/newir-ci/$name
mkdir -p "$home"
pip=(python3 -m pip install -q --disable-pip-version-check --root-user-action ignore)

# need COMMAND DEBIAN_PACKAGES...
need() {
  command -v "$1" >/dev/null && return
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${@:2}" >/dev/null
}

# once STEP: run the function STEP, unless it has succeeded before as it is now written.
once() {
  local done
  done=$home/$1-$(declare -f "$1" | sha1sum | cut -c-12).done
  [[ -e $done ]] || { "$1" >&2; touch "$done"; }
}

# wheels PIP_ARGS...: sets `site` to a folder with newir's requirements, and pytest, for another platform's Python.
wheels() {
  local requirements
  requirements=$(sed -n '/^install_requires/,/^$/s/^  *//p' "$project/setup.cfg")
  site=$home/site-$(sha1sum <<<"$requirements $*" | cut -c-12)
  [[ ! -d $site ]] || return 0
  rm -rf "$home"/site-*
  "${pip[@]}" --target "$site.partial" --only-binary :all: --python-version 3.11 "$@" pytest hypothesis \
    -r <(echo "$requirements") >&2
  mv "$site.partial" "$site"
}

# Sets `installed` to a folder that holds the project as pip installs it.
install_project() {
  local scratch
  sources() { git -C "$project" ls-files -z --cached --others --exclude-standard -- . ':!tests' ':!.ci' ':!docs'; }
  installed=$home/newir-$(cd "$project" && sources | xargs -0 sha1sum | sha1sum | cut -c-12)
  [[ ! -d $installed ]] || return 0
  rm -rf "$home"/newir-*
  scratch=$(mktemp -d "$home/newir-XXXX") && mkdir "$scratch/source"
  sources | tar -C "$project" --null -T - -c | tar -C "$scratch/source" -x
  "${pip[@]}" --no-deps --target "$scratch/site" "$scratch/source" >&2
  mv "$scratch/site" "$installed" && rm -r "$scratch"
}
