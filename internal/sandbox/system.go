package sandbox

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// nameFiles are what Go's resolver reads, again and again. Other programs replace them.
var nameFiles = []string{"/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf"}

// systemFiles are the rest of what any Go program reads: the kernel's settings, time
// zones, the certificate authorities and, unless it is static, its libraries.
var systemFiles = []string{
	"/proc", "/sys", "/dev/null", "/dev/urandom",
	"/etc/localtime", "/etc/services", "/usr/share", "/nix/store",
	"/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/ca-bundle.pem", "/etc/pki/tls/certs", "/etc/pki/tls/cacert.pem",
	"/etc/pki/ca-trust", "/etc/ca-certificates", "/var/lib/ca-certificates", "/usr/local/share/ca-certificates",
	"/etc/ld.so.cache", "/lib", "/lib64", "/usr/lib", "/usr/lib64",
}

// hide says what a view must hide of private files and folders. It takes a file's whole
// folder unless the system's files are in there, and so covers backups and successors.
// What is not under such a cover is exposed: a mask stays with the file that it was put on.
func hide(private []string) (hidden, exposed Places) {
	system := PlacesOf(slices.Concat(nameFiles, systemFiles)...)
	for _, path := range private {
		end, _ := trace(path)
		folders := PlacesOf(filepath.Dir(path), filepath.Dir(end))
		if info, err := os.Stat(end); err == nil && info.IsDir() {
			folders = Places{end}
		}
		folders = slices.DeleteFunc(folders, system.anyIn)
		hidden = append(hidden, folders...)
		if folders.nearest(end) == "" {
			hidden = append(hidden, end)
			exposed = append(exposed, end)
		}
	}
	slices.Sort(hidden)
	return slices.Compact(hidden), exposed
}

// anyIn reports whether one of the places is the folder or lies below it.
func (p Places) anyIn(folder string) bool {
	return slices.ContainsFunc(p, func(place string) bool { return Places{folder}.nearest(place) != "" })
}

// readable lists the system's files and some more, but nothing that holds an exposed file.
func readable(more []string, exposed Places, ownUser bool) (paths []string) {
	for _, place := range PlacesOf(slices.Concat(nameFiles, systemFiles, more)...) {
		paths = append(paths, around(place, exposed)...)
	}
	if !ownUser {
		return paths
	}
	// A rule stays with the file that it was made for, so only one for the folder lets
	// its successor be read. Modes keep a user of its own from what else is private there.
	for _, place := range PlacesOf(nameFiles...) {
		if folder := filepath.Dir(place); !exposed.anyIn(folder) {
			paths = append(paths, folder)
		}
	}
	return paths
}

// around lists what is at or below path, but for the exposed.
func around(path string, exposed Places) (paths []string) {
	if !exposed.anyIn(path) {
		return []string{path}
	}
	if slices.Contains(exposed, path) {
		return nil
	}
	entries, _ := os.ReadDir(path) // what cannot be listed is not allowed
	for _, entry := range entries {
		for _, place := range PlacesOf(filepath.Join(path, entry.Name())) {
			if entry.Type()&fs.ModeSymlink == 0 || !exposed.anyIn(place) && exposed.nearest(place) == "" {
				paths = append(paths, around(place, exposed)...)
			}
		}
	}
	return paths
}

// releaseDisks takes the disks that hold none of the paths out of the calling thread's view,
// which must be its own. Where the machine's mounts are not shared, as without systemd, a
// view would keep a disk in use after a hook has unmounted it.
func releaseDisks(paths []string) {
	var needed Places
	for _, path := range paths {
		end, links := trace(path)
		needed = append(needed, end)
		for _, l := range links {
			needed = append(needed, l.path)
		}
	}
	mounts, _ := os.ReadFile("/proc/thread-self/mounts") // without it, all stay
	for line := range strings.Lines(string(mounts)) {
		device, rest, _ := strings.Cut(line, " ")
		folder, _, _ := strings.Cut(rest, " ")
		if strings.HasPrefix(device, "/dev/") && !needed.anyIn(folder) && needed.nearest(folder) == "" {
			_ = unix.Unmount(folder, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) // a user namespace may not
		}
	}
}

// LostFiles reports whether this process is confined to a file of the resolver that has
// since been replaced. Only a new process can read the new one.
func LostFiles() bool {
	return slices.ContainsFunc(nameFiles, func(path string) bool {
		file, err := os.Open(path)
		if err == nil {
			file.Close()
			return false
		}
		info, missing := os.Stat(path)
		return errors.Is(err, fs.ErrPermission) && missing == nil && info.Mode().Perm()&fs.FileMode(Read) != 0
	})
}
