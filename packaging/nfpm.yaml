# scripts/package fills in the variables, and puts the generated files into dist/.
name: drover
arch: ${GOARCH}
version: ${VERSION}
version_schema: none
release: 1
section: net
maintainer: ${MAINTAINER}
license: Apache-2.0
description: |-
  floating addresses, load balancing, DNS and scheduling for a few machines
  One binary and one identical config file turn a few Linux machines into a
  cluster that keeps answering when any of them fails.
umask: 0o022
contents:
  - {src: "dist/drover-linux-${GOARCH}", dst: /usr/bin/drover, expand: true, file_info: {mode: 0755}}
  - {dst: /etc/drover, type: dir, file_info: {mode: 0755}}
  - {src: packaging/systemd/drover.default, dst: /etc/default/drover, type: config|noreplace}
  - {src: packaging/systemd/drover.service, dst: /lib/systemd/system/drover.service, packager: deb}
  - {src: packaging/systemd/drover.service, dst: /usr/lib/systemd/system/drover.service, packager: rpm}
  - {src: packaging/systemd/drover-replicas.service, dst: /lib/systemd/system/drover-replicas.service, packager: deb}
  - {src: packaging/systemd/drover-replicas.service, dst: /usr/lib/systemd/system/drover-replicas.service, packager: rpm}
  - {src: packaging/systemd/scope.conf, dst: /lib/systemd/system/libpod-.scope.d/drover.conf, packager: deb}
  - {src: packaging/systemd/scope.conf, dst: /usr/lib/systemd/system/libpod-.scope.d/drover.conf, packager: rpm}
  - {src: packaging/systemd/scope.conf, dst: /lib/systemd/system/docker-.scope.d/drover.conf, packager: deb}
  - {src: packaging/systemd/scope.conf, dst: /usr/lib/systemd/system/docker-.scope.d/drover.conf, packager: rpm}
  - {src: packaging/firewalld/drover.xml, dst: /usr/lib/firewalld/services/drover.xml}
  - {src: packaging/ufw/drover, dst: /etc/ufw/applications.d/drover, type: config, packager: deb}
  - {src: dist/share/drover.1.gz, dst: /usr/share/man/man1/drover.1.gz}
  - {src: dist/share/drover.bash, dst: /usr/share/bash-completion/completions/drover}
  - {src: dist/share/drover.fish, dst: /usr/share/fish/vendor_completions.d/drover.fish}
  - {src: dist/share/drover.zsh, dst: /usr/share/zsh/vendor-completions/_drover, packager: deb}
  - {src: dist/share/drover.zsh, dst: /usr/share/zsh/site-functions/_drover, packager: rpm}
  - {src: dist/drover.schema.json, dst: /usr/share/drover/drover.schema.json}
  - {src: packaging/prometheus/alerts.yml, dst: /usr/share/drover/prometheus-alerts.yml}
  - {src: packaging/grafana/drover.json, dst: /usr/share/drover/grafana-dashboard.json}
  - {src: LICENSE, dst: /usr/share/doc/drover/copyright, packager: deb}
  - {src: LICENSE, dst: /usr/share/licenses/drover/LICENSE, type: license, packager: rpm}
  - {src: dist/share/doc, dst: /usr/share/doc/drover, type: tree}
scripts:
  postinstall: packaging/scripts/postinstall
  preremove: packaging/scripts/preremove
  postremove: packaging/scripts/postremove
