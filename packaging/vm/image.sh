# shellcheck shell=bash
# Sourced by the trial: the Debian system that its machines boot.

suite=bookworm
debian=$tools/debian-$suite

# mirror prints where this machine's apt gets Debian from.
mirror() {
  # shellcheck disable=SC2016 # apt fills it in
  apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p
}

# need_debian installs Debian with its kernel into .tools, once.
need_debian() {
  [[ ! -e $debian/complete ]] || return 0
  local from=${DEBIAN_MIRROR:-$(mirror)}
  [[ $from ]] || die "apt knows no mirror of Debian: run apt-get update, or name one in DEBIAN_MIRROR"
  echo "Installing Debian $suite into $debian" >&2
  rm -rf --one-file-system "$debian"
  # Mounts that are made in there end with the command.
  unshare --mount debootstrap --variant=minbase "$suite" "$debian" "$from" >/dev/null
  printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$debian/usr/sbin/policy-rc.d" # start no server here
  # An initramfs with the disk's drivers alone is quick to make and to unpack.
  echo MODULES=list | install -D -m 644 /dev/stdin "$debian/etc/initramfs-tools/conf.d/modules"
  printf '%s\n' virtio_pci virtio_blk ext4 | install -D -m 644 /dev/stdin "$debian/usr/share/initramfs-tools/modules.d/disk"
  TMPDIR=/tmp DEBIAN_FRONTEND=noninteractive unshare --mount --pid --fork --root "$debian" --mount-proc \
    apt-get install -qq -y --no-install-recommends -o Dpkg::Options::=--force-unsafe-io \
    linux-image-amd64 systemd systemd-sysv dbus iproute2 procps busybox openssh-server nftables iptables ufw firewalld >/dev/null
  rm -rf "$debian"/var/cache/apt/{*.bin,archives/*.deb} "$debian"/var/lib/apt/lists/*_* "$debian/usr/sbin/policy-rc.d"
  touch "$debian/complete"
}

# previous_package prints the path of the previous release's .deb, which its own scripts build once.
previous_package() {
  local folder source
  folder=$(dirname "$(scripts/previous)")
  if [[ ! -e $folder/drover.deb ]]; then
    source=$(mktemp -d)
    git clone -q --shared --no-checkout . "$source"
    git -C "$source" checkout -q "${folder##*/}"
    ln -s "$tools" "$source/.tools"
    "$source/scripts/package" linux/amd64 >/dev/null
    mv "$source"/dist/drover_*.deb "$folder/drover.deb"
    rm -rf "$source"
  fi
  echo "$folder/drover.deb"
}

# make_disk OLD.deb NEW.deb writes the disk that all machines start from.
make_disk() {
  local unit root=$work/root
  mkdir "$root" "$root".{changes,work}
  mount -t overlay overlay -o "lowerdir=$debian,upperdir=$root.changes,workdir=$root.work" "$root"
  rm -f "$root"/etc/hostname "$root"/etc/systemd/system/*.wants/{firewalld.service,ufw.service,*.timer}
  # Emulation makes a boot slow, so it does without devices, terminals and the chores after an installation.
  for unit in systemd-udev{d,-trigger}.service systemd-udevd-{control,kernel}.socket systemd-logind.service getty.target \
    e2scrub_reap.service modprobe@.service dev-{hugepages,mqueue}.mount sys-kernel-{debug,tracing}.mount; do
    ln -s /dev/null "$root/etc/systemd/system/$unit"
  done
  : >"$root/etc/machine-id"
  : >"$root/etc/resolv.conf"
  install packaging/vm/rc.local "$root/etc/"
  # With PAM, a login would make systemd turn on the cgroup controllers that the trial asks about.
  echo "UsePAM no" >"$root/etc/ssh/sshd_config.d/trial.conf"
  sed -i 's/^root:[^:]*/root:*/' "$root/etc/shadow"
  install -D -m 600 "$work/key" "$root/root/.ssh/id_ed25519"
  cp "$work/key.pub" "$root/root/.ssh/authorized_keys"
  echo "StrictHostKeyChecking accept-new" >"$root/root/.ssh/config"
  cp "$1" "$root/root/drover_old.deb"
  cp "$2" "$root/var/tmp/new.deb"
  add_kubernetes "$root"
  touch "$root"/{etc,var}/.updated
  mke2fs -q -t ext4 -d "$root" "$work/disk" 6G >/dev/null
  umount "$root"
}
