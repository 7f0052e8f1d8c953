package runner

import (
	"bytes"
	"maps"
	"path/filepath"
	"slices"

	"drover/internal/config"
	"drover/internal/runner/guard"
)

// configFiles are the files of the config that a node runs.
type configFiles struct {
	cfg          *config.Config
	keys, others []config.File
}

// Configure says which config the node runs, for its files to be hidden from
// replicas. It counts from the next Set.
func (r *Runner) Configure(cfg *config.Config) {
	if known := r.files.Load(); known != nil && known.cfg == cfg {
		return
	}
	files := &configFiles{cfg: cfg}
	for _, file := range cfg.Named {
		if bytes.Contains(file.Data, []byte("PRIVATE KEY-----")) || slices.Contains(cfg.EnvFiles, file.Path) {
			files.keys = append(files.keys, file)
		} else {
			files.others = append(files.others, file)
		}
	}
	r.files.Store(files)
}

// private lists the config's files, but for those that the workload is given anyway.
func (r *Runner) private(w config.Workload) guard.Private {
	if !w.Sandboxed() {
		return guard.Private{}
	}
	own := slices.Collect(maps.Values(w.Files))
	foreign := func(files []config.File) (paths []string) {
		for _, file := range files {
			if !slices.ContainsFunc(own, func(data []byte) bool { return bytes.Equal(data, file.Data) }) {
				paths = append(paths, file.Path)
			}
		}
		return paths
	}
	files := r.files.Load()
	secret := files.cfg.SecretFile
	return guard.Private{
		Secrets: append(foreign(files.keys), r.opts.Config, secret, secret+config.SecondSecretSuffix),
		Named:   foreign(files.others),
		Folders: slices.Compact([]string{filepath.Dir(r.opts.Config), filepath.Dir(secret)}),
	}
}
