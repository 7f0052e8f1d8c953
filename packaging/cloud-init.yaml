#cloud-config
# The same user data for every node, on Debian or Ubuntu. The machines find each other
# on their LAN; give each a host name of its own. Change the three marked places.
write_files:
  - path: /etc/drover/drover.yaml
    content: |
      cluster: lab
      nodes: 3
      secret_file: secret
      addresses:
        front: 192.0.2.100 # 1. a free IP in the machines' subnet
      balancers:
        web:
          listen: front:80
          backends: [{nodes: all, port: 8080}]
  # 2. The output of `head -c 32 /dev/urandom | base64`. drover refuses this stand-in.
  # Where user data comes from a metadata service, every process on the machine can
  # read it: deliver the secret in another way there.
  - path: /etc/drover/secret
    permissions: "0600"
    content: CHANGE-ME
runcmd:
  # 3. Where you keep the package.
  - [curl, -fsSL, -o, /var/tmp/drover.deb, "https://files.example/drover.deb"]
  - [apt-get, install, -y, /var/tmp/drover.deb]
  - [systemctl, enable, --now, --no-block, drover]
