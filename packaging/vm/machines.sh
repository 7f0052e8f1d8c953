# shellcheck shell=bash
# Sourced by the trial: its virtual machines, their cables, and ways to work them.

nodes=(n1 n2 n3)
# The client runs no drover. It is a machine too, as it must speak VLAN.
declare -A numbers=([n1]=11 [n2]=12 [n3]=13 [client]=14 [k1]=15)
# The switch of each network card, from eth0 on. rc.local makes the other ends.
switches=(lan bonded bonded tagged bridged)

on() { ssh -n -F "$work/ssh" "$1" "${*:2}"; }
has() { on "$1" "$2" | grep -- "$3" >/dev/null; }
say() { printf '== %d:%02d %s\n' $((SECONDS / 60)) $((SECONDS % 60)) "$*"; }

eventually() {
  local deadline=$((SECONDS + 900))
  until "$@" &>/dev/null; do
    ((SECONDS < deadline)) || "$@" || die "never true: $*"
    sleep 1
  done
}

# together FUNCTION MACHINE... calls the function for all the machines at once.
together() {
  local machine pid pids=()
  for machine in "${@:2}"; do
    "$1" "$machine" &
    pids+=($!)
  done
  for pid in "${pids[@]}"; do
    wait "$pid"
  done
}

# monitor MACHINE COMMAND gives a command to the machine's emulator.
monitor() { echo "${*:2}" >"$work/$1.monitor.in"; }
unplug() { monitor "$1" set_link "$2" off; }
plug() { monitor "$1" set_link "$2" on; }
log_out() { ssh -q -F "$work/ssh" -O exit "$1" || true; }

make_network() {
  local switch machine
  ip link set lo up
  for switch in $(printf '%s\n' "${switches[@]}" | sort -u); do
    ip link add "$switch" up type bridge mcast_snooping 0
  done
  ip address add 192.0.2.50/24 dev lan
  ssh-keygen -q -t ed25519 -N '' -f "$work/key"
  for machine in "${!numbers[@]}"; do
    printf 'Host %s\n  HostName 192.0.2.%d\n' "$machine" "${numbers[$machine]}"
  done >"$work/ssh"
  cat >>"$work/ssh" <<END
Host *
  User root
  IdentityFile $work/key
  UserKnownHostsFile $work/known
  StrictHostKeyChecking accept-new
  BatchMode yes
  LogLevel error
  ConnectTimeout 30
  ControlMaster auto
  ControlPath $work/%n.ssh
  ControlPersist yes
END
}

# boot MACHINE [KERNEL OPTION...] starts a machine on a copy of the disk. It heeds $memory and $cores.
boot() {
  local card tap cards=()
  for card in "${!switches[@]}"; do
    tap=$1-eth$card
    ip tuntap add "$tap" mode tap
    ip link set "$tap" up master "${switches[card]}"
    cards+=(-netdev "tap,id=$tap,ifname=$tap,script=no,downscript=no")
    cards+=(-device "virtio-net-pci,id=eth$card,netdev=$tap,mac=02:00:00:00:0$card:${numbers[$1]},romfile=")
  done
  mkfifo "$work/$1.monitor.in"
  touch "$work/$1.monitor.out"
  # Where the kernel shares the cores out by session, one machine cannot starve the next.
  TMPDIR=$work setsid qemu-system-x86_64 -accel tcg -m "${memory:-1024}" -smp "${cores:-1}" -nodefaults -display none "${cards[@]}" \
    -serial "file:$work/$1.console" -monitor "pipe:$work/$1.monitor" \
    -drive "file=$work/disk,format=raw,if=virtio,snapshot=on" \
    -kernel "$debian"/boot/vmlinuz-* -initrd "$debian"/boot/initrd.img-* \
    -append "root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 mitigations=off cryptomgr.notests init_on_alloc=0 systemd.hostname=$1 ${*:2}" &
}

booted() { eventually on "$1" "systemctl is-active multi-user.target && systemctl is-active rc-local"; }
