package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// View is how the machine's files look to one process. Its paths are absolute,
// and need not exist.
type View struct {
	User User
	// Hidden folders are empty, and hidden files cannot be opened.
	Hidden []string
	// Own are the folders that belong to the user. They are shown.
	Own []string
	// Shown files and folders can be reached, also below a hidden folder or one
	// that is closed to the user. Nothing beside them comes to light by that.
	Shown []string
	// Replaced has the files that stand in for others, by the others' paths.
	Replaced map[string]string
}

// detachMounts gives the calling thread mounts of its own, which follow the machine's.
func detachMounts() error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	return unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, "")
}

// change is one step in making a view.
type change struct {
	path string
	make func() error
}

func (v View) mount() error {
	if err := detachMounts(); err != nil {
		return err
	}
	defer unix.Umask(unix.Umask(0)) // the thread now has its own
	for path, standIn := range v.Replaced {
		if err := unix.Mount(standIn, path, "", unix.MS_BIND, ""); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	// All paths are looked up before the first of them is covered.
	b := &builder{user: v.User}
	var changes []change
	for _, path := range v.Hidden {
		end, _ := trace(path)
		changes = append(changes, change{end, func() error { return b.hide(end) }})
	}
	own := PlacesOf(v.Own...)
	for _, path := range slices.Concat(v.Own, v.Shown) {
		end, links := trace(path)
		if slices.ContainsFunc(links, func(l symlink) bool { return l.planted(own) }) {
			continue
		}
		source, ok := openExactly(end)
		if !ok {
			continue // whoever needs it will say so
		}
		defer source.Close()
		for _, l := range links {
			changes = append(changes, change{l.path, func() error { return b.link(l) }})
		}
		changes = append(changes, change{end, func() error { return b.show(end, source) }})
	}
	slices.SortStableFunc(changes, func(a, b change) int { return cmp.Compare(len(a.path), len(b.path)) }) // from the top down
	for _, c := range changes {
		if err := c.make(); err != nil {
			return fmt.Errorf("%s: %w", c.path, err)
		}
	}
	return nil
}

// planted reports whether a service may have made the link, to be shown its target.
func (l symlink) planted(own Places) bool {
	var stat unix.Stat_t
	return own.nearest(l.path) != "" || unix.Lstat(l.path, &stat) != nil || User(stat.Uid).forServices()
}

// openExactly fails if a link has been put into the path since it was traced.
func openExactly(path string) (file *os.File, ok bool) {
	file, err := os.OpenFile(path, unix.O_PATH, 0)
	if err != nil {
		return nil, false
	}
	if opened, _ := os.Readlink(descriptorPath(file)); opened != path {
		file.Close()
		return nil, false
	}
	return file, true
}

func descriptorPath(file *os.File) string { return fmt.Sprint("/proc/thread-self/fd/", file.Fd()) }

// passable is the mode of a folder that can be entered, but not listed.
const passable = 0o111

// builder makes a view out of covers, which are empty file systems over folders.
type builder struct {
	user   User
	covers []uint64 // their devices
}

func (b *builder) hide(path string) error {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return b.cover(path)
	}
	return mask(path)
}

func (b *builder) cover(dir string) error {
	const flags = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	if err := unix.Mount("drover", dir, "tmpfs", flags, fmt.Sprintf("mode=%o,size=64k", passable)); err != nil {
		return err
	}
	var stat unix.Stat_t
	err := unix.Stat(dir, &stat)
	b.covers = append(b.covers, stat.Dev)
	return err
}

// covered reports whether path would be made in a cover, and not on a disk.
func (b *builder) covered(path string) bool {
	var stat unix.Stat_t
	return unix.Stat(filepath.Dir(path), &stat) == nil && slices.Contains(b.covers, stat.Dev)
}

// clearWay lets the user through the folders above path, and reports whether
// path itself is under a cover and has yet to be made.
func (b *builder) clearWay(path string) (missing bool, err error) {
	for _, dir := range descent(filepath.Dir(path)) {
		info, err := os.Stat(dir)
		switch {
		case err != nil && b.covered(dir):
			err = os.Mkdir(dir, passable)
		case err == nil && !b.user.may(info, Run):
			err = b.cover(dir)
		}
		if err != nil {
			return false, err
		}
	}
	_, err = os.Lstat(path)
	return err != nil && b.covered(path), nil
}

func (b *builder) link(l symlink) error {
	if missing, err := b.clearWay(l.path); !missing {
		return err
	}
	return os.Symlink(l.target, l.path)
}

func (b *builder) show(path string, source *os.File) error {
	if missing, err := b.clearWay(path); !missing {
		return err
	}
	info, err := source.Stat()
	if err != nil {
		return err
	}
	if info.IsDir() {
		err = os.Mkdir(path, passable)
	} else {
		err = os.WriteFile(path, nil, 0)
	}
	if err != nil {
		return err
	}
	return unix.Mount(descriptorPath(source), path, "", unix.MS_BIND|unix.MS_REC, "")
}

// mask puts a device over a file, on a mount that lets nobody open devices.
func mask(path string) error {
	if info, err := os.Stat(path); err != nil || info.Mode()&(fs.ModeDir|fs.ModeDevice) != 0 {
		return nil //nolint:nilerr // there is nothing to hide
	}
	err := unix.Mount(os.DevNull, path, "", unix.MS_BIND, "")
	if err == nil {
		err = unix.Mount("", path, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|unix.MS_NODEV|unix.MS_NOSUID|unix.MS_NOEXEC, "")
	}
	return err
}

// HideAgain hides files that have been made or replaced since the calling thread
// entered its view: a mask stays with the file that it was put on. It reports
// whether the folder of any of them is in view, so that this can happen again.
func HideAgain(hidden []string) (inView bool) {
	if !HasViews() {
		return false
	}
	for _, path := range hidden {
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			continue
		}
		_ = mask(path) // it may just have gone; the next call tries again
		if info, err := os.Stat(filepath.Dir(path)); err == nil && info.Mode().Perm() != passable {
			inView = true
		}
	}
	return inView
}
