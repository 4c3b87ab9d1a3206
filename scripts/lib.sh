# Shared by the scripts beside it: packages, PostgreSQL versions and private installations.
# shellcheck shell=bash

set -euo pipefail
shopt -s inherit_errexit
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# A calling make must not pass its variables on to the makes that run here.
unset MAKEFLAGS MAKELEVEL MFLAGS
umask 022

say() { echo "== $*" >&2; }

die() {
    echo "error: $*" >&2
    exit 1
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Installs those of the given Debian packages that are missing.
need_packages() {
    local package missing=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    say "installing ${missing[*]}"
    # One unreachable third-party source fails the update, yet the install can still work.
    as_root apt-get update -qq >&2 || true
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends "${missing[@]}" >&2 ||
        die "could not install packages; as root, run: apt-get install ${missing[*]}"
}

# Unpacks Debian packages under the root $1 without installing them, so that no service starts.
unpack_packages() {
    local root=$1 debs package
    debs=$(cache_dir)/debs
    mkdir -p "$debs" "$root"
    for package in "${@:2}"; do
        compgen -G "$debs/${package}_*.deb" >/dev/null || (
            cd "$debs"
            download() { apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$package" >&2; }
            download || { as_root apt-get update -qq >&2 || true; download; }
        )
        dpkg-deb -x "$debs/${package}"_*.deb "$root"
    done
}

# Unpacks upstream's archive, since Debian's patches hard-code the system's library folder. apt runs
# with lists of its own, so the system's sources stay as they are.
fetch_postgres_source() {
    local major=$1 root=$2 mirror suite apt=$2/apt
    case $major in
    15) suite=bookworm ;;
    17) suite=trixie ;;
    18) suite=forky ;;
    *) die "Debian has the source of PostgreSQL 15, 17 and 18, not $major" ;;
    esac
    # shellcheck disable=SC2016 # apt expands it
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    [[ -n $mirror ]] || die "no Debian mirror is known; run apt-get update"
    mkdir -p "$apt/lists/partial" "$root/source"
    echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" \
        >"$apt/sources.list"
    local options=(-qq -o Dir::Etc::sourcelist="$apt/sources.list" -o Dir::Etc::sourceparts=-
        -o Dir::State::lists="$apt/lists" -o Dir::Cache="$apt" -o APT::Sandbox::User="$(id -un)")
    apt-get "${options[@]}" update
    (cd "$apt" && apt-get "${options[@]}" source --download-only "postgresql-$major")
    tar -C "$root/source" --strip-components=1 --no-same-owner -xf "$apt"/*.orig.tar.*
}

need_build_tools() {
    command -v cargo >/dev/null || die "cargo was not found; install Rust from https://rustup.rs"
    need_packages build-essential libclang-dev
    rustfmt --version >/dev/null 2>&1 || rustup component add rustfmt >&2
}

# Prints the folder for private installations. It lies outside the checkout, because under root the
# servers run as `nobody`, who may not be able to enter the checkout.
cache_dir() {
    local dir=${LAZY_DROP_CACHE:-/var/tmp/lazy_drop-$EUID}
    mkdir -p "$dir"
    [[ -O $dir && ! -L $dir ]] || die "$dir belongs to another user; set LAZY_DROP_CACHE"
    echo "$dir"
}

version() { sed -n "s/^default_version = '\(.*\)'/\1/p" lazy_drop.control; }

major_of() { "$1" --version | sed -E 's/^[^0-9]*([0-9]+).*/\1/'; }

# Prints the pg_config of major version $1, which is fetched if it is not installed.
pg_config_for() {
    local major=$1 system=/usr/lib/postgresql/$1
    [[ $major =~ ^1[5-8]$ ]] || die "lazy_drop supports PostgreSQL 15 to 18, not \"$major\""
    if [[ $major == 15 ]]; then
        need_packages postgresql-15 postgresql-server-dev-15
    fi
    if [[ -x $system/bin/postgres && -d /usr/include/postgresql/$major/server ]]; then
        echo "$system/bin/pg_config"
        return
    fi
    conda_pg_config "$major"
}

# Installs conda-forge's PostgreSQL $1 in the folder $2.
conda_install() {
    micromamba create -y -q -p "$2" --always-copy --override-channels -c conda-forge "postgresql=$1" >&2
}

# Prints the pg_config of conda-forge's PostgreSQL $1, such as 18 or 18.0, after fetching it.
conda_pg_config() {
    local prefix
    prefix=$(cache_dir)/conda-$1
    if [[ ! -x $prefix/bin/postgres ]]; then
        command -v micromamba >/dev/null ||
            die "PostgreSQL $1 is not installed; install it, or micromamba to fetch it"
        say "fetching PostgreSQL $1 from conda-forge"
        conda_install "$1" "$prefix"
    fi
    echo "$prefix/bin/pg_config"
}

# Prints the pg_config that PG or PG_CONFIG asks for; 15 by default.
chosen_pg_config() {
    if [[ -n ${PG_CONFIG:-} && -z ${PG:-} ]]; then
        command -v "$PG_CONFIG" || die "PG_CONFIG: $PG_CONFIG was not found"
    else
        pg_config_for "${PG:-15}"
    fi
}

# Copies the installation of pg_config $1 under the new root $2. PostgreSQL finds its parts relative
# to its binaries, except in conda-forge's build, which is installed anew instead.
copy_installation() {
    local pg_config=$1 root=$2 part dir
    rm -rf "$root"
    if [[ $pg_config == "$(cache_dir)"/conda-* ]]; then
        conda_install "$("$pg_config" --version | cut -d' ' -f2)" "$root${pg_config%/bin/*}"
        return
    fi
    for part in bindir pkglibdir sharedir; do
        dir=$("$pg_config" "--$part")
        mkdir -p "$root$dir"
        tar -C "$dir" --exclude=bitcode --exclude=man -cf - . | tar -C "$root$dir" --no-same-owner -xf -
    done
    [[ $("$root$("$pg_config" --bindir)/pg_config" --sharedir) == "$root"/* ]] ||
        die "the installation of $pg_config cannot be copied; choose a version with PG=15..18"
}

# Builds lazy_drop for pg_config $1 with the cargo features $2, installs it into a private
# installation, and prints that installation's bindir.
stage() {
    local pg_config=$1 features=${2:-} cache root=
    need_build_tools
    cache=$(cache_dir)
    if [[ $pg_config != "$cache"/* ]]; then
        root=$cache/copy-$(cksum <<<"$PWD $pg_config $features" | cut -d' ' -f1)
        copy_installation "$pg_config" "$root"
    fi
    say "building lazy_drop for $("$pg_config" --version)"
    make -s install PG_CONFIG="$pg_config" FEATURES="$features" DESTDIR="$root" >&2
    echo "$root$("$pg_config" --bindir)"
}

# Stages the chosen PostgreSQL with the cargo features $1, and points the harness at it.
use_postgres() {
    LAZY_DROP_PG_CONFIG=$(chosen_pg_config)
    LAZY_DROP_BINDIR=$(stage "$LAZY_DROP_PG_CONFIG" "${1:-}")
    export LAZY_DROP_PG_CONFIG LAZY_DROP_BINDIR
}

# Lets copies of the tree use the dependencies that this one has compiled. A change of either path
# would compile them again.
share_build() {
    export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
    export C_INCLUDE_PATH=${C_INCLUDE_PATH:-$PWD/scripts/include}
}

# Puts every server that the harness starts under systemd's SystemCallFilter=@system-service, unless
# SYSCALL_FILTER=off. The harness takes the list of calls from systemd-analyze.
filter_system_calls() {
    export SYSCALL_FILTER=${SYSCALL_FILTER:-on}
    [[ $SYSCALL_FILTER == on ]] || return 0
    command -v systemd-analyze >/dev/null || need_packages systemd
    say "the servers run under the system call filter @system-service"
}

# For make's CARGO, where the speed of the library does not matter. It saves most of a build's time.
# shellcheck disable=SC2034 # the scripts use it
UNOPTIMISED_CARGO='cargo --config profile.release.package.lazy_drop.opt-level=0'

# The tests spend much of their time waiting, so more run at once than there are cores.
cluster_tests() (
    templates=$(mktemp -d)
    trap 'rm -rf "$templates"' EXIT
    chmod 755 "$templates"
    LAZY_DROP_TEMPLATES=$templates RUST_TEST_THREADS=${RUST_TEST_THREADS:-4} \
        cargo test --release --locked -p harness --test cluster -- "$@"
)

# Runs the cluster tests that the staged installation can run, after fetching what they need.
all_cluster_tests() {
    local major skip=()
    major=$(major_of "$LAZY_DROP_PG_CONFIG")
    need_packages e2fsprogs xfsprogs btrfs-progs kmod sshfs openssh-sftp-server systemd
    if ((major == 15)); then
        filter_system_calls
    fi
    if [[ $LAZY_DROP_BINDIR == */usr/lib/postgresql/15/bin ]]; then
        local root=${LAZY_DROP_BINDIR%/usr/lib/*}
        need_packages curl rsync
        unpack_packages "$root" postgresql-15-{pgaudit,partman,cron,repack} \
            pgbackrest prometheus prometheus-postgres-exporter
        export LAZY_DROP_TOOLS=$root/usr/bin
    else
        skip+=(--skip ::debian_)
    fi
    if ((major >= 18)); then
        LAZY_DROP_OLD_BINDIR=$(stage "$(pg_config_for 15)" fault_points)
        export LAZY_DROP_OLD_BINDIR
    else
        skip+=(--skip aio:: --skip pg_upgrade --skip an_incremental_backup)
    fi
    cluster_tests "${skip[@]}" "$@"
}
