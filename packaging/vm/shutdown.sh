# shellcheck shell=bash
# Sourced by the trial: a shutdown of a machine with replicas.

# stand_in NODE UNIT ORDER starts a unit that only notes its stop.
stand_in() {
  on "$1" "printf '%s\n' '[Unit]' Wants=network.target '$3' '[Service]' Type=oneshot RemainAfterExit=yes ExecStart=/bin/true \
    'ExecStop=/bin/sh -c \"echo $2 >>/var/tmp/order\"' >/run/systemd/system/$2.service && systemctl start $2"
}

shutdown_waits() {
  local node order
  say "a shutdown gives a replica its stop_timeout, while drover, the network and the engine are up"
  for node in "${nodes[@]}"; do
    # It takes twice the stop timeout that n3 gets below for all else.
    ssh -F "$work/ssh" "$node" install /dev/stdin /usr/local/bin/slow <<'END'
#!/bin/sh
trap 'busybox sleep 20; systemctl is-active -q drover && echo replica >>/var/tmp/order; exit' TERM
busybox sleep 1d &
wait
END
  done
  configure 's/^services: {/&slow: {replicas: all, user: root, command: [slow], stop_timeout: 10m}, /'
  eventually has n3 "drover status" "slow *3 of 3"
  on n3 "echo DefaultTimeoutStopSec=10s >>/etc/systemd/system.conf && systemctl daemon-reexec && systemctl restart drover"
  on n3 "sed -i '/^DefaultTimeoutStopSec/d' /etc/systemd/system.conf && test ! -e /var/tmp/order"

  # These machines have no engine and no network manager, so units with the same names and order stand in.
  stand_in n3 docker After=network.target
  stand_in n3 cables Before=network.target
  ssh -F "$work/ssh" n3 install /dev/stdin /usr/local/bin/contained <<'END'
#!/bin/sh
trap 'echo container >>/var/tmp/order; exit' TERM
busybox sleep 1d &
wait
END
  on n3 "setsid --fork systemd-run --scope --slice machine --unit libpod-trial contained </dev/null &>/dev/null"
  eventually on n3 "systemctl is-active libpod-trial.scope && pgrep -x contained"

  on n3 "touch /run/before && systemctl start --no-block --job-mode replace-irreversibly reboot.target" || true # it may hang up first
  log_out n3
  eventually on n3 "test ! -e /run/before"
  booted n3
  order=$(on n3 xargs -a /var/tmp/order)
  [[ $order == "replica "* && $order == *docker* && $order == *cables* && $order == *container* ]] || die "n3 has stopped: $order"

  say "the replicas come back with the machine"
  on n3 systemd-run --quiet busybox httpd -f -p 8080 -h /srv/www
  eventually whole n3
  eventually has n3 "drover status" "slow *3 of 3"
  configure 's/slow: {[^}]*}, //'
}
