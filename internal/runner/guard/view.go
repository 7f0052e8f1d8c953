package guard

import (
	"path/filepath"
	"slices"
	"strings"
	"time"

	"drover/internal/sandbox"
)

const passwdFile, groupFile = "/etc/passwd", "/etc/group"

// bareView hides the data folder, and the config's files one by one.
func (l *Launch) bareView(user sandbox.User) sandbox.View {
	v := sandbox.View{
		User:   user,
		Hidden: append(l.hiddenFiles(), l.Folders.Root),
		Own:    []string{l.filesDir(), l.homeDir(), l.Folders.Data},
	}
	named, hidden := []string{l.workDir()}, sandbox.PlacesOf(v.Hidden...)
	for _, command := range l.commands() {
		if path, err := l.find(command); err == nil {
			named = append(named, path)
		}
	}
	v.Shown = slices.DeleteFunc(named, func(path string) bool { return slices.Contains(hidden, sandbox.PlacesOf(path)[0]) })
	if !user.Shared() {
		v.Replaced = map[string]string{passwdFile: filepath.Join(l.Folders.Own, "passwd"), groupFile: filepath.Join(l.Folders.Own, "group")}
	}
	return v
}

// view is how the files look in the replica's sandbox. It hides the config's whole
// folder if the service has no use for it: that covers backups, and files yet to come.
func (l *Launch) view(user sandbox.User) sandbox.View {
	v := l.bareView(user)
	used := slices.DeleteFunc(l.paths(l.mentions()), sandbox.PlacesOf(v.Hidden...).Hold)
	used = append(used, filepath.SplitList(searchPath())...)
	for _, folder := range l.Private.Folders {
		if !common(folder) && !slices.ContainsFunc(used, sandbox.PlacesOf(folder).Hold) {
			v.Hidden = append(v.Hidden, folder)
		}
	}
	return v
}

// common reports whether a folder is the whole machine's, even if the config lies in it.
func common(folder string) bool {
	return strings.Count(folder, "/") < 2 || slices.Contains([]string{"/usr/local/etc", "/var/lib", "/var/run", "/var/tmp"}, folder)
}

func (l *Launch) hiddenFiles() []string {
	hidden := slices.Clone(l.Private.Secrets)
	for _, folder := range l.Private.Folders {
		place := sandbox.PlacesOf(folder)
		for _, path := range l.Private.Named {
			if place.Hold(path) && (!common(folder) || filepath.Dir(path) == folder) {
				hidden = append(hidden, path)
			}
		}
	}
	return hidden
}

// keepHidden hides the config's files as they are replaced or added, until done is
// closed. It runs on the thread that entered the sandbox.
func (g *guard) keepHidden(done <-chan struct{}) {
	var (
		launch *Launch
		hidden []string
	)
	for {
		if latest := g.orders().launch; latest != launch {
			launch, hidden = latest, latest.hiddenFiles()
		}
		pause := 10 * time.Second // only a new config can matter
		if sandbox.HideAgain(hidden) {
			pause = 500 * time.Millisecond
		}
		select {
		case <-done:
			return
		case <-time.After(pause):
		}
	}
}
