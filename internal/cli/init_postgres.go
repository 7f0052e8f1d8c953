package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"drover/internal/config"
	"drover/internal/patroni"
	"drover/internal/phrase"
)

func initPostgres(w io.Writer, dir string, p config.Preset) error {
	text, err := p.Text()
	if err != nil {
		return usageError{err}
	}
	installed := patroni.InstalledVersion(os.DirFS("/"))
	version := cmp.Or(installed, patroni.DefaultVersion)
	files, err := patroni.Files(version, phrase.Each(p.Address, bareIP))
	if err != nil {
		return err
	}
	keptSecret, err := writeStarter(dir, text)
	if err != nil {
		return err
	}
	folder := filepath.Join(dir, patroni.Folder)
	kept, err := writeMissing(folder, files)
	if err != nil {
		return errors.Join(err, os.Remove(filepath.Join(dir, initConfigName))) // so that init can be run again
	}
	printWritten(w, dir, keptSecret)
	fmt.Fprintf(w, "%s%c has Patroni's settings, the passwords and PostgreSQL's certificate.\n", folder, filepath.Separator)
	for _, path := range kept {
		fmt.Fprintf(w, "Kept the existing %s.\n", path)
	}
	if installed == 0 {
		fmt.Fprintf(w, "This machine has no PostgreSQL. If the nodes' is not %d, correct bin_dir in patroni.yml.\n", version)
	}
	printNextSteps(w, dir, "Look over the config", "both files and "+patroni.Folder+"/")
	fmt.Fprintf(w, `  5. The nodes need: apt install postgresql-%d patroni python3-etcd python3-idna
     When the service is ready: psql -h %s -U postgres
     Its password is the superuser's in passwords.yml.
     The guide is docs/guides/postgres.md.
`, version, bareIP(p.Address[0]))
	return nil
}

// writeMissing leaves the files that exist, since a database may know their passwords.
func writeMissing(folder string, files []patroni.File) (kept []string, err error) {
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return nil, err
	}
	for _, file := range files {
		path := filepath.Join(folder, file.Name)
		if err := createFile(path, file.Data, file.Mode); errors.Is(err, fs.ErrExist) {
			kept = append(kept, path)
		} else if err != nil {
			return nil, err
		}
	}
	return kept, nil
}
