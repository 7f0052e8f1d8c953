package podlab

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
)

// The images that every machine has. There is no registry, so they are made of
// this machine's programs, under the names that Kubernetes asks for.
const (
	// AppImage is busybox. On port 8080 it answers as a traffic.Backend does: with the pod's name and its client's address.
	AppImage   = "lab.example/app:1"
	dnsImage   = "registry.k8s.io/coredns/coredns:v1.12.1"
	pauseImage = "registry.k8s.io/pause:3.10.1"
)

// Image is a container image of one layer.
type Image struct {
	Name       string
	Entrypoint []string
	// Programs maps paths in the image to programs or other files of this machine. Their libraries come along.
	Programs map[string]string
	Files    map[string]string // paths and their text; all may be executed
	Links    map[string]string // paths and what they point to
}

func baseImages() []Image {
	applets := map[string]string{}
	for name := range strings.FieldsSeq("cat date echo grep head hostname httpd ip ls mkdir nc nslookup ping printf ps rm sh sleep tail test touch usleep wget") {
		applets["/bin/"+name] = "busybox"
	}
	return []Image{
		{
			Name:       pauseImage,
			Entrypoint: []string{"/bin/busybox", "sleep", "inf"},
			Programs:   map[string]string{"/bin/busybox": "busybox"},
		},
		{
			Name:       dnsImage,
			Entrypoint: []string{"/coredns"},
			Programs:   map[string]string{"/coredns": "coredns"},
		},
		{
			Name:       AppImage,
			Entrypoint: []string{"sh", "-c", `trap exit TERM; echo "$HOSTNAME serves"; httpd -f -p 0.0.0.0:8080 -h /www & wait`},
			Programs:   map[string]string{"/bin/busybox": "busybox"},
			Files: map[string]string{
				"/www/cgi-bin/index.cgi": "#!/bin/sh\n" + `printf 'Content-Type: text/plain\r\n\r\n%s %s\n' "$HOSTNAME" "$REMOTE_ADDR"` + "\n",
			},
			Links: applets,
		},
	}
}

// Import gives the machine more images.
func (m *Machine) Import(ctx context.Context, images ...Image) error {
	archive := filepath.Join(m.Dir(), "images.tar")
	if err := writeArchive(archive, images...); err != nil {
		return err
	}
	return errors.Join(m.load(ctx, archive), os.Remove(archive))
}

func (m *Machine) load(ctx context.Context, archive string) error {
	return m.do(ctx, "ctr", "--namespace=k8s.io", "images", "import", archive)
}

// The parts of what `docker save` writes.
type (
	manifest struct {
		Config   string
		RepoTags []string
		Layers   []string
	}
	imageConfig struct {
		Architecture string `json:"architecture"`
		OS           string `json:"os"`
		Config       struct {
			Entrypoint, Env []string
		} `json:"config"`
		RootFS struct {
			Type    string   `json:"type"`
			DiffIDs []string `json:"diff_ids"`
		} `json:"rootfs"`
	}
)

func writeArchive(path string, images ...Image) error {
	files := map[string][]byte{}
	var manifests []manifest
	for i, image := range images {
		layer, err := image.layer()
		if err != nil {
			return fmt.Errorf("make %s: %w", image.Name, err)
		}
		config := imageConfig{Architecture: runtime.GOARCH, OS: "linux"}
		config.Config.Entrypoint = image.Entrypoint
		config.Config.Env = []string{"PATH=/usr/local/bin:/usr/sbin:/bin"}
		config.RootFS.Type = "layers"
		config.RootFS.DiffIDs = []string{fmt.Sprintf("sha256:%x", sha256.Sum256(layer))}
		entry := manifest{Config: fmt.Sprint(i, ".json"), RepoTags: []string{image.Name}, Layers: []string{fmt.Sprint(i, ".tar")}}
		manifests = append(manifests, entry)
		files[entry.Layers[0]] = layer
		files[entry.Config], _ = json.Marshal(config) // strings always encode
	}
	files["manifest.json"], _ = json.Marshal(manifests)
	archive, err := pack(files, nil)
	if err != nil {
		return err
	}
	return os.WriteFile(path, archive, 0o644)
}

func (i Image) layer() ([]byte, error) {
	sources := map[string]string{}
	for path, source := range i.Programs {
		if !filepath.IsAbs(source) {
			var err error
			source, err = exec.LookPath(source)
			if err != nil {
				return nil, err
			}
		}
		sources[path] = source
		for _, library := range libraries(source) {
			sources[filepath.Clean(library)] = library
		}
	}
	files := map[string][]byte{}
	for path, source := range sources {
		var err error
		files[path], err = os.ReadFile(source)
		if err != nil {
			return nil, err
		}
	}
	for path, text := range i.Files {
		files[path] = []byte(text)
	}
	return pack(files, i.Links)
}

var libraryPath = regexp.MustCompile(`(/\S+) \(0x`)

// libraries lists what a program loads.
func libraries(program string) []string {
	listing, _ := exec.Command("ldd", program).Output() // it fails for a static program
	var paths []string
	for _, match := range libraryPath.FindAllStringSubmatch(string(listing), -1) {
		paths = append(paths, match[1])
	}
	return paths
}

func pack(files map[string][]byte, links map[string]string) ([]byte, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	var errs []error
	for _, path := range slices.Sorted(maps.Keys(files)) {
		errs = append(errs, w.WriteHeader(&tar.Header{Name: strings.TrimPrefix(path, "/"), Mode: 0o755, Size: int64(len(files[path]))}))
		_, err := w.Write(files[path])
		errs = append(errs, err)
	}
	for _, path := range slices.Sorted(maps.Keys(links)) {
		errs = append(errs, w.WriteHeader(&tar.Header{Name: strings.TrimPrefix(path, "/"), Typeflag: tar.TypeSymlink, Linkname: links[path]}))
	}
	errs = append(errs, w.Close())
	return archive.Bytes(), errors.Join(errs...)
}
