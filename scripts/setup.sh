# shellcheck shell=bash
# Sourced by the other scripts: finds or installs what they need, and changes
# to the repository's root.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
tools=$PWD/.tools
PATH=$tools/go/bin:$PATH:/usr/local/go/bin:/usr/sbin:/sbin:$tools/bind9/usr/sbin

die() {
  echo "$0: $*" >&2
  exit 1
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  else
    command -v sudo >/dev/null || die "run this as root, or install sudo: $*"
    sudo "$@"
  fi
}

# need PROGRAM:PACKAGE... installs the packages whose program is missing.
need() {
  local pair missing=()
  for pair; do
    command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
  done
  ((${#missing[@]})) || return 0
  command -v apt-get >/dev/null || die "install these packages, then try again: ${missing[*]}"
  echo "Installing ${missing[*]}" >&2
  as_root apt-get update -qq >&2
  # SYSTEMD_OFFLINE keeps a package from starting its units.
  as_root env DEBIAN_FRONTEND=noninteractive SYSTEMD_OFFLINE=1 \
    apt-get install -qq -y --no-install-recommends "${missing[@]}" >&2
}

# need_named unpacks BIND's server into .tools. Installing its package would
# start it on this machine's own addresses.
need_named() {
  command -v named >/dev/null && return
  command -v apt-get >/dev/null || die "install BIND 9, then try again"
  echo "Unpacking bind9 into $tools" >&2
  as_root apt-get update -qq >&2
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends bind9-libs >&2
  mkdir -p "$tools/bind9"
  (cd "$tools/bind9" && apt-get download -qq bind9 >&2 && dpkg-deb -x bind9_*.deb . && rm bind9_*.deb)
}

# need_nginx unpacks nginx and its stream module into .tools, for the same reason.
need_nginx() {
  [[ -x $tools/nginx/usr/sbin/nginx ]] && return
  command -v apt-get >/dev/null || die "install nginx with its stream module, then try again"
  echo "Unpacking nginx into $tools" >&2
  as_root apt-get update -qq >&2
  mkdir -p "$tools/nginx"
  (cd "$tools/nginx" && apt-get download -qq nginx libnginx-mod-stream >&2 && for deb in *.deb; do dpkg-deb -x "$deb" . && rm "$deb"; done)
}

# need_go unpacks Go into .tools, unless there is one from 1.21 on: those fetch
# the version that go.mod names by themselves.
need_go() {
  [[ $(GOTOOLCHAIN=local go version 2>/dev/null) =~ go1\.([0-9]+) ]] && ((BASH_REMATCH[1] >= 21)) && return
  local arch version
  case $(uname -m) in
    x86_64) arch=amd64 ;;
    aarch64) arch=arm64 ;;
    *) die "install Go from https://go.dev/dl, then try again" ;;
  esac
  version=$(awk '$1 == "go" {print $2}' go.mod)
  need curl:curl update-ca-certificates:ca-certificates
  echo "Installing Go $version into $tools" >&2
  mkdir -p "$tools"
  curl -fsSL -o "$tools/go.tar.gz" "https://go.dev/dl/go$version.linux-$arch.tar.gz"
  tar -xzf "$tools/go.tar.gz" -C "$tools"
  rm "$tools/go.tar.gz"
  hash -r
}

# need_containers gets Podman, the servers that run as services in the tests, and
# promtool. Those are unpacked into .tools: installing them would start them on this
# machine's own addresses.
need_containers() {
  local packages=() into=$tools/services
  PATH=$into/usr/bin:$into/bin:$PATH
  need podman:podman runc:runc /usr/lib/podman/netavark:netavark
  command -v etcd >/dev/null || packages+=(etcd-server)
  command -v docker-registry >/dev/null || packages+=(docker-registry)
  if ! command -v promtool >/dev/null; then # older releases have it in Prometheus's own package
    if apt-cache show promtool &>/dev/null; then packages+=(promtool); else packages+=(prometheus); fi
  fi
  if ! command -v busybox >/dev/null || ldd "$(command -v busybox)" &>/dev/null; then
    packages+=(busybox-static) # an image is made of it alone
  fi
  ((${#packages[@]})) || return 0
  command -v apt-get >/dev/null || die "install these packages, then try again: ${packages[*]}"
  echo "Unpacking ${packages[*]} into $tools" >&2
  as_root apt-get update -qq >&2
  mkdir -p "$into"
  (cd "$into" && apt-get download -qq "${packages[@]}" >&2 && for deb in *.deb; do dpkg-deb -x "$deb" . && rm "$deb"; done)
  hash -r
}

# need_kubernetes takes the programs of Kubernetes from PATH, or installs
# conda-forge's into .tools. Where it can do neither, their tests are skipped.
need_kubernetes() {
  local program missing=() into=$tools/kubernetes
  PATH=$into/bin:$PATH
  for program in kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet kubeadm kubectl; do
    command -v "$program" >/dev/null || missing+=("$program")
  done
  ((${#missing[@]})) || return 0
  if command -v micromamba >/dev/null; then
    echo "Installing Kubernetes 1.34 into $tools" >&2
    micromamba create -q -y -p "$into" -c conda-forge kubernetes-{server,node,client}=1.34 >&2
    hash -r
    return
  fi
  local why="not on PATH: ${missing[*]}. Install them, or micromamba, which then gets them from conda-forge."
  [[ ${CI:-} != true ]] || die "$why"
  printf '\n*** SKIPPING THE TESTS WITH KUBERNETES: %s\n\n' "$why" >&2
}

# need_pods gets what a machine needs to run pods, beside need_containers and
# need_kubernetes. containerd is unpacked into .tools: installing it would start it.
need_pods() {
  local into=$tools/pods
  PATH=$into/usr/bin:$PATH:$tools/coredns/bin
  if [[ ! -x $into/usr/lib/cni/bridge ]] && command -v apt-get >/dev/null; then
    echo "Unpacking containerd and the CNI plug-ins into $tools" >&2
    as_root apt-get update -qq >&2
    mkdir -p "$into"
    (cd "$into" && apt-get download -qq containerd containernetworking-plugins >&2 && for deb in *.deb; do dpkg-deb -x "$deb" . && rm "$deb"; done)
  fi
  if ! command -v coredns >/dev/null && command -v micromamba >/dev/null; then
    echo "Installing CoreDNS into $tools" >&2
    micromamba create -q -y -p "$tools/coredns" -c conda-forge coredns >&2
  fi
  hash -r
}

# need_postgres installs PostgreSQL and Patroni. With no cluster and no config,
# neither has anything to start on this machine's own addresses.
need_postgres() {
  local none=/etc/postgresql-common/createcluster.d/drover-tests.conf
  need patroni:patroni
  # Patroni's TLS needs this where python3-openssl is installed, and no package says so.
  [[ -d /usr/lib/python3/dist-packages/idna ]] || need python3-idna:python3-idna
  compgen -G '/usr/lib/postgresql/*/bin/postgres' >/dev/null && return
  need pg_createcluster:postgresql-common
  as_root mkdir -p "${none%/*}"
  echo 'create_main_cluster = false' | as_root tee "$none" >/dev/null
  need postgres:postgresql
  as_root rm "$none"
}

# need_older_kubernetes installs the version that the upgrade trial starts from.
need_older_kubernetes() {
  [[ -x $tools/kubernetes-1.33/bin/kubelet ]] && return
  command -v micromamba >/dev/null || die "install micromamba, or put Kubernetes 1.33's programs in $tools/kubernetes-1.33/bin"
  echo "Installing Kubernetes 1.33 into $tools" >&2
  micromamba create -q -y -p "$tools/kubernetes-1.33" -c conda-forge kubernetes-{server,node}=1.33 >&2
}
