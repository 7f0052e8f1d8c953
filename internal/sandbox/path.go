package sandbox

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Places are files and folders, with their links followed.
type Places []string

// PlacesOf looks absolute paths up. They need not exist.
func PlacesOf(paths ...string) (places Places) {
	for _, path := range paths {
		end, _ := trace(path)
		places = append(places, end)
	}
	return places
}

// Hold reports whether a path, with its links followed, is one of the places or lies below one.
func (p Places) Hold(path string) bool {
	end, _ := trace(path)
	return p.nearest(end) != ""
}

// nearest returns the deepest place that is path or lies above it. It follows no links.
func (p Places) nearest(path string) (found string) {
	for _, place := range p {
		if len(place) > len(found) && strings.HasPrefix(path+"/", strings.TrimSuffix(place, "/")+"/") {
			found = place
		}
	}
	return found
}

// descent lists /a, /a/b and /a/b/c for /a/b/c.
func descent(path string) (steps []string) {
	for ; len(path) > 1; path = filepath.Dir(path) {
		steps = append(steps, path)
	}
	slices.Reverse(steps)
	return steps
}

// symlink is a symbolic link on the way to a file.
type symlink struct{ path, target string }

// trace follows the links in an absolute path, of which the end need not exist.
func trace(path string) (end string, links []symlink) {
	const mostLinks = 40 // path_resolution(7)
	end = "/"
	for names := strings.Split(path, "/"); len(names) > 0; {
		next := filepath.Join(end, names[0])
		names = names[1:]
		target, err := os.Readlink(next)
		if err != nil || len(links) == mostLinks {
			end = next
			continue
		}
		links, names = append(links, symlink{next, target}), append(strings.Split(target, "/"), names...)
		if filepath.IsAbs(target) {
			end = "/"
		}
	}
	return end, links
}
