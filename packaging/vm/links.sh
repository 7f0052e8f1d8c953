# shellcheck shell=bash
# Sourced by the trial: failovers on a bond, a VLAN and a bridge.

# Each address is named for the kind of its link, and lies in the network with this number.
declare -A networks=([bond]=1 [vlan]=2 [bridge]=3)

# answerers ADDRESS prints who answers the client on the address's IPv4 and IPv6.
answerers() {
  local network=${networks[$1]}
  on client "for ip in 10.0.$network.100 [2001:db8:$network::100]; do timeout 5 busybox wget -qO- http://\$ip:8080/; done | xargs"
}
answered_by() { [[ $(answerers "$1") == "$2 $2" ]]; }
answered_without() { [[ $(answerers "$1") =~ ^(n.)\ (n.)$ && ${BASH_REMATCH[1]} == "${BASH_REMATCH[2]}" && ${BASH_REMATCH[1]} != "$2" ]]; }

# hold ADDRESS NODE returns once the client's neighbour table points to the node.
hold() {
  eventually on "$2" drover move "$1" "$2"
  eventually answered_by "$1" "$2"
}

# failover ADDRESS NODE CARD... pulls cables of the address's holder.
failover() {
  local card began=$SECONDS
  for card in "${@:3}"; do
    unplug "$2" "$card"
  done
  eventually answered_without "$1" "$2"
  echo "$1 left $2 for $(answerers "$1") within $((SECONDS - began)) s"
  eventually on "$2" "! ip -brief address | grep -F -e 10.0.${networks[$1]}.100 -e :${networks[$1]}::100"
  for card in "${@:3}"; do
    plug "$2" "$card"
  done
}

links() {
  local name active edit=
  for name in "${!networks[@]}"; do
    edit+="/^addresses:/a\\  $name: [10.0.${networks[$name]}.100, \"2001:db8:${networks[$name]}::100\"]"$'\n'
  done
  configure "$edit"
  # The client never asks again who has an address, so only an announcement can tell it.
  on client "sysctl -qw net.ipv{4,6}.neigh.{bond0,vlan7,br0}.{base_reachable_time_ms=3600000,delay_first_probe_time=3600}"

  say "a bond that loses one cable keeps its address"
  hold bond n1
  active=$(on n1 cat /sys/class/net/bond0/bonding/active_slave)
  unplug n1 "$active"
  eventually differs "$active" on n1 cat /sys/class/net/bond0/bonding/active_slave
  sleep 6 # longer than down_after
  answered_by bond n1 || die "the address left, or is dark"

  say "a failover on a bond"
  failover bond n1 eth1 eth2
  say "a failover on a VLAN"
  hold vlan n2
  failover vlan n2 eth3
  say "a failover on a bridge"
  hold bridge n3
  failover bridge n3 eth4
  say "and on one whose carrier a guest's port keeps up"
  on n2 ip link add guest up master br0 type dummy
  hold bridge n2
  failover bridge n2 eth4

  say "all three move when their holder loses power, and it rejoins at boot"
  for name in "${!networks[@]}"; do
    hold "$name" n1
  done
  on n1 sync
  log_out n1
  monitor n1 system_reset
  for name in "${!networks[@]}"; do
    eventually answered_without "$name" n1
  done
  booted n1
  on n1 systemd-run --quiet busybox httpd -f -p 8080 -h /srv/www
  eventually whole n1
}
