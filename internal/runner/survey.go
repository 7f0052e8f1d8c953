package runner

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"drover/internal/config"
)

const (
	// restFor is how long a folder that has turned up must be left alone to count as whole.
	restFor = 3 * time.Second
	// mostWalked bounds the search for a recent change.
	mostWalked = 200_000
)

// Survey is the folders under replica-data/. Both maps have sorted indexes by service.
type Survey struct {
	Full     map[string][]int // they hold something
	Arriving map[string][]int // those of them that are still being copied in
}

// SurveyData looks at the data folders. Only one that is new since the last survey can
// be arriving, so with no last survey it looks into none of them. On an error it returns the last.
func (r *Runner) SurveyData(last *Survey) (*Survey, error) {
	root, next := filepath.Join(r.opts.DataDir, keptDir), &Survey{map[string][]int{}, map[string][]int{}}
	services, err := namesIn(root)
	if err != nil {
		return last, err
	}
	for _, service := range services {
		indexes, err := fullIn(filepath.Join(root, service))
		if err != nil {
			return last, err
		}
		for _, index := range indexes {
			next.Full[service] = append(next.Full[service], index)
			known := last == nil || slices.Contains(last.Full[service], index) && !slices.Contains(last.Arriving[service], index)
			key := Key{Service: service, Index: index}
			if !known && !r.mayWrite(key) && changing(r.folders(key, true).Data) {
				next.Arriving[service] = append(next.Arriving[service], index)
			}
		}
	}
	return next, nil
}

// mayWrite reports whether the replica is on this node, in any version.
func (r *Runner) mayWrite(replica Key) bool {
	return slices.ContainsFunc(r.Replicas(), func(o Replica) bool { return o.Service == replica.Service && o.Index == replica.Index })
}

// namesIn takes what is missing, or is no folder, to be empty.
func namesIn(dir string) (names []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	if noFolder(err) {
		return nil, nil
	}
	return names, err
}

func noFolder(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// fullIn lists the indexes that have data in a service's folder.
func fullIn(dir string) (indexes []int, err error) {
	names, err := namesIn(dir)
	for _, name := range names {
		index, _ := strconv.Atoi(name) // the next line tells
		if strconv.Itoa(index) == name && index >= 0 && index < config.MaxIndex && holdsData(filepath.Join(dir, name)) {
			indexes = append(indexes, index)
		}
	}
	slices.Sort(indexes)
	return indexes, err
}

// holdsData is true of a folder that cannot be read, and false of a new file system.
func holdsData(dir string) bool {
	f, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return !noFolder(err)
	}
	defer f.Close()
	names, err := f.Readdirnames(2)
	return err != nil && !errors.Is(err, io.EOF) || slices.ContainsFunc(names, func(name string) bool { return name != "lost+found" })
}

// changing reports whether anything in a folder has just changed. It goes by
// ctime, which a copy cannot set back.
func changing(dir string) (found bool) {
	walked := 0
	_ = fs.WalkDir(os.DirFS(dir), ".", func(_ string, entry fs.DirEntry, err error) error { // it passes on no error
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		found = errors.Is(err, fs.ErrNotExist)
		if err == nil {
			changed := time.Unix(info.Sys().(*syscall.Stat_t).Ctim.Unix())
			found = time.Since(changed).Abs() < restFor
		}
		if walked++; found || walked == mostWalked {
			return fs.SkipAll
		}
		return nil
	})
	return found
}
