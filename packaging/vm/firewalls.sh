# shellcheck shell=bash
# Sourced by the trial: firewalld and ufw.

# cure NODE TOOL runs the commands that the doctor gives for a tool, until it is content.
cure() {
  local findings round
  eventually has n1 "drover doctor || true" "PROBLEM on $1"
  for round in 1 2 3 4; do
    findings=$(on n1 drover doctor) && return
    findings=$(sed -n "s/^ *$2: *//p" <<<"$findings")
    [[ $findings ]] || ((round > 1)) || die "the doctor has no command for $2"
    on "$1" "${findings:-sleep 5}" >/dev/null
  done
  on n1 drover doctor || die "the doctor's commands do not help"
}

firewalls() {
  say "the doctor's commands open firewalld and ufw"
  eventually on n1 drover doctor
  on n2 systemctl start firewalld
  cure n2 firewalld
  on n3 "ufw allow 22/tcp && ufw --force enable"
  cure n3 ufw

  say "so do the package's own files"
  on n1 systemctl start firewalld
  on n1 "firewall-cmd --add-service=drover && firewall-cmd --add-port={80,7000}/tcp && firewall-cmd --add-protocol=vrrp"
  on n3 "ufw --force reset >/dev/null && ufw allow drover && ufw allow 22,80,7000/tcp && ufw --force enable"
  eventually has n2 "drover doctor || true" "^Passed:.*paths"
}
