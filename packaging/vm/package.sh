# shellcheck shell=bash
# Sourced by the trial: the package and its unit.

front=192.0.2.100

keeper() { on "$1" systemctl show --property MainPID --value drover; }
replica() { on "$1" pgrep -x sleep; }
differs() { [[ $("${@:2}") != "$1" ]]; }
serves() { curl -fsS --noproxy '*' -m 10 http://$front/; }
whole() { has "$1" "drover status" "3 of 3 voters up"; }

# configure SED-SCRIPT edits the first node's config, and applies it.
configure() {
  on n1 "sed -i ${1@Q} /etc/drover/drover.yaml"
  eventually on n1 drover apply /etc/drover/drover.yaml
}

# follow runs the sh blocks under one heading of Getting started, on the machines that the text before each names.
declare -A typed
follow() {
  local line where inside='' node
  enter() { on "$1" "$line" >"$work/$1.said" 2>&1 || die "on $1: $(<"$work/$1.said")"; }
  while IFS= read -r line; do
    case $inside$line in
      '```sh') inside=yes ;;
      'yes```') inside= ;;
      yes*)
        echo "${where[*]}# $line"
        together enter "${where[@]}"
        # An emulated machine can stand still for longer than the default down_after.
        [[ $line != 'drover init'* ]] || on n1 "echo 'election: {heartbeat: 1s, down_after: 5s}' >>/etc/drover/drover.yaml"
        for node in "${where[@]}"; do
          typed[$node]=$((${typed[$node]:-0} + 1))
        done
        ;;
      *'On every machine'*) where=("${nodes[@]}") ;;
      *'On the first machine'* | *'On any machine'*) where=(n1) ;;
    esac
  done < <(sed -n "/^## $1/,/^## /p" docs/start/getting-started.md)
}

getting_started() {
  local node
  say "getting started, with the old package"
  follow "A floating address"
  eventually timeout 10 bash -c "head -c 3 </dev/tcp/$front/22"
  eventually whole n1
  for node in "${nodes[@]}"; do
    ((typed[$node] <= 5)) || die "$node took ${typed[$node]} commands, which is too many"
    on "$node" "mkdir /srv/www && hostname >/srv/www/index.html && systemd-run --quiet busybox httpd -f -p 8080 -h /srv/www"
  done
  follow "A balancer"
  eventually serves
}

# limited NODE fails unless the kernel holds the node's replica to its resources, in either version of cgroups.
limited() {
  local limits
  # shellcheck disable=SC2016 # for the machine's shell
  limits=$(on "$1" 'while IFS=: read -r _ controller group; do
    cat /sys/fs/cgroup/$controller$group/{cpu.max,cpu.cfs_quota_us,memory.max,memory.limit_in_bytes} 2>/dev/null
  done </proc/$(pgrep -x sleep)/cgroup | sort -n | cut -d" " -f1 | xargs')
  [[ $limits == "10000 33554432" ]] || die "the limits of $1's replica are \"$limits\""
}

upgrade() {
  local node pid nap
  say "an upgrade keeps the keepers, a connection, the replicas and their limits"
  on client systemd-run --quiet busybox nc -ll -p 7 -e cat
  # Each check makes a server fork, which is dear under emulation.
  configure 's/^balancers: {/&echo: {listen: front:7000, backends: 192.0.2.14:7}, /; s/backends: /check: {interval: 20s}, &/g
$a services: {nap: {replicas: all, command: [sleep, infinity], resources: {cpu: 0.1, memory: 32MiB}}}'
  eventually has n1 "drover status" "nap *3 of 3"
  eventually has n1 "drover status" "echo .*1 of 1 up"
  exec 3<>/dev/tcp/$front/7000
  for node in "${nodes[@]}"; do
    pid=$(keeper "$node") nap=$(replica "$node")
    has "$node" "apt-get install -qq -y /var/tmp/new.deb 2>&1 | tee /tmp/said" "upgraded from" || die "$(on "$node" cat /tmp/said)"
    [[ $(keeper "$node") == "$pid" ]] || die "$node's keeper was restarted"
    on "$node" systemctl is-active --quiet drover-replicas || die "a shutdown would not stop $node's replicas"
    [[ $(replica "$node") == "$nap" ]] || die "$node's replica was restarted"
    limited "$node"
    echo "$node" >&3
    [[ $(timeout 30 head -n 1 <&3) == "$node" ]] || die "the connection broke"
  done
  exec 3<&-
}

restart() {
  local node nap
  say "replicas and their limits outlive a restart"
  for node in "${nodes[@]}"; do
    nap=$(replica "$node")
    on "$node" systemctl restart drover
    eventually has "$node" "drover status" "nap *3 of 3"
    [[ $(replica "$node") == "$nap" ]] || die "$node's replica was restarted"
    limited "$node"
  done
}

reload() {
  say "a reload takes a good config and refuses a bad one"
  eventually whole n1
  on n1 "sed -i 's/infinity/1d/' /etc/drover/drover.yaml && systemctl reload drover"
  on n2 "echo 'bad: key' >>/etc/drover/drover.yaml && ! systemctl reload drover 2>/dev/null"
  rolled() { eventually has "$1" "ps -o args= -C sleep | xargs" "^sleep 1d$"; }
  together rolled "${nodes[@]}"
  on n2 "sed -i '/^bad/d' /etc/drover/drover.yaml"
}

limits() {
  say "limits outlast a daemon-reload, in cgroups v2 and v1"
  reloaded() {
    on "$1" "systemctl daemon-reload && systemctl set-property --runtime drover TasksMax=9999"
    limited "$1"
  }
  together reloaded n1 n3
  say "in v2 they do so under a unit that asks systemd for no controller"
  on n1 "mkdir -p /run/systemd/system/drover.service.d && printf '[Service]\nDelegate=no\n' >/run/systemd/system/drover.service.d/own.conf"
  reloaded n1
}

# rootless NODE PROCESS... fails unless the processes run without root, and can never get it.
rootless() {
  local process status
  for process in "${@:2}"; do
    status=$(on "$1" "cat /proc/\$(pgrep -nx drover-$process)/status") || return
    grep -q '^Uid:.[1-9]' <<<"$status" && grep -q '^NoNewPrivs:.1' <<<"$status" || return
  done
}

privileges() {
  local nap
  say "a replica with no user has its sandbox"
  has n1 "ps -o user:20= -C sleep" '^1[89][0-9]\{8\}$'
  nap=$(replica n1)
  on n1 "grep -q 'NoNewPrivs:.1' /proc/$nap/status && test -d /proc/$nap/root/etc/drover -a ! -e /proc/$nap/root/etc/drover/secret"
  say "the worker, web and kube processes have no root"
  # No API server is there. The process only has to start.
  on n1 "echo '{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: \"https://127.0.0.1:6443\"}}]}' >/etc/drover/kubeconfig"
  configure '$a metrics: {listen: 127.0.0.1:9100}
$a kubernetes: {kubeconfig: kubeconfig}'
  eventually rootless n1 worker web kube
  on n1 "! grep drover /proc/1/mountinfo" || die "a sandbox's mounts show on the host"
  configure '/^kubernetes/d'
}

hooks() {
  say "the host sees what a notify script mounts, and that it unmounts it"
  local node
  for node in "${nodes[@]}"; do
    # shellcheck disable=SC2016 # for the machine's shell
    on "$node" 'printf "%s\n" "#!/bin/sh" "if [ \$3 = MASTER ]; then mount -t tmpfs shared /mnt; else umount /mnt; fi" | install /dev/stdin /usr/local/bin/share'
  done
  configure '/^addresses:/a\  share: {ip: 192.0.2.101, notify: [/usr/local/bin/share]}'
  eventually on n1 drover move share n1
  eventually on n1 mountpoint /mnt
  eventually on n1 drover move share n2
  eventually on n2 mountpoint /mnt
  eventually on n1 ! mountpoint /mnt
}

watchdog() {
  local frozen well nap
  say "the watchdog replaces a frozen keeper, and only that"
  frozen=$(keeper n3) well=$(keeper n1) nap=$(replica n3)
  on n3 kill -STOP "$frozen"
  eventually differs "$frozen" keeper n3
  has n3 "journalctl -u drover" "Watchdog timeout"
  eventually has n3 "drover status" "nap *3 of 3"
  [[ $(keeper n1) == "$well" ]] || die "a sound keeper was restarted"
  [[ $(replica n3) == "$nap" ]] || die "the replica was restarted"
}

strict_unit() {
  say "a node serves under the stricter unit"
  # shellcheck disable=SC2016 # the backticks are Markdown
  sed -n '/^```ini/,/^```/p' docs/start/packages.md | grep -v '^```' |
    ssh -F "$work/ssh" n2 install -D -m 644 /dev/stdin /etc/systemd/system/drover.service.d/strict.conf
  on n2 "systemctl daemon-reload && systemctl restart drover"
  eventually on n2 drover move front n2
  eventually serves
  eventually whole n2
  eventually rootless n2 worker web
  on n2 drover upgrade
}

removal() {
  say "a removal stops the node and keeps its data, with which the new package rejoins"
  on n3 "apt-get purge -qq -y drover &>/dev/null && ! pgrep -f '[d]rover run' && test -s /var/lib/drover/identity.json -a -s /etc/drover/secret"
  on n3 "apt-get install -qq -y /var/tmp/new.deb &>/dev/null && ! systemctl is-active -q drover && systemctl enable -q --now drover"
  eventually whole n3
}
