package sandbox

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// tree makes files in a new folder, whose path has no link.
func tree(t *testing.T, names ...string) string {
	dir := PlacesOf(t.TempDir())[0]
	for _, name := range names {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		must(t, os.WriteFile(filepath.Join(dir, name), nil, 0o644))
	}
	return dir
}

func TestAPrivateFileTakesItsFolderWithItUnlessThatIsTheSystems(t *testing.T) {
	dir := tree(t, "vault/secret", "config/drover.yaml", "data/node.json")
	must(t, os.Symlink("../vault/secret", dir+"/config/secret"))
	hidden, exposed := hide([]string{dir + "/config/secret", dir + "/config/secret.second", dir + "/data", "/etc/drover.secret"})
	want := PlacesOf(dir+"/config", dir+"/data", dir+"/vault", "/etc/drover.secret")
	slices.Sort(want)
	if !slices.Equal(hidden, want) || !slices.Equal(exposed, PlacesOf("/etc/drover.secret")) {
		t.Errorf("it hides %v, and leaves %v exposed", hidden, exposed)
	}
}

func TestNoRuleReachesAnExposedFile(t *testing.T) {
	dir := tree(t, "certs/ca.pem", "certs/drover/secret", "certs/drover/other.pem", "data/node.json")
	must(t, os.Symlink("drover/secret", dir+"/certs/link"))
	must(t, os.Symlink("..", dir+"/certs/up"))
	must(t, os.Symlink("../data/node.json", dir+"/certs/inside"))
	exposed := PlacesOf(dir+"/certs/drover/secret", dir+"/data", "/etc/drover/secret")
	rules := Places(readable([]string{dir + "/certs"}, exposed, true))
	for _, path := range append(exposed, dir+"/data/node.json") {
		if rules.Hold(path) {
			t.Errorf("%s can be read by the rule for %s", path, rules.nearest(path))
		}
	}
	for _, path := range []string{dir + "/certs/ca.pem", dir + "/certs/drover/other.pem", "/etc/hosts"} {
		if !rules.Hold(path) {
			t.Errorf("%s cannot be read", path)
		}
	}
}

func TestOnlyAUserOfItsOwnMayReadAllOfEtc(t *testing.T) {
	beside := filepath.Join(filepath.Dir(PlacesOf("/etc/hosts")[0]), "shadow")
	for _, ownUser := range []bool{false, true} {
		if Places(readable(nil, nil, ownUser)).Hold(beside) != ownUser {
			t.Errorf("with a user of its own (%v), it is otherwise", ownUser)
		}
	}
}

func TestAViewKeepsOnlyTheDisksThatItNeeds(t *testing.T) {
	if !HasViews() {
		t.Skip("mounting takes CAP_SYS_ADMIN")
	}
	dir := t.TempDir()
	stays := map[string]bool{"data": false, "links": true, "system": true, "shown/below": true}
	OnOwnThread(func() {
		err := detachMounts()
		if err != nil {
			t.Error(err)
			return
		}
		for name := range stays {
			disk := filepath.Join(dir, name)
			err = errors.Join(err, os.MkdirAll(disk, 0o700), unix.Mount("/dev/disk", disk, "tmpfs", 0, ""), os.WriteFile(disk+"/file", nil, 0o600))
		}
		if err = errors.Join(err, os.Symlink("../system/file", dir+"/links/link")); err != nil {
			t.Error(err)
		}
		releaseDisks([]string{dir + "/links/link", dir + "/shown"})
		for name, want := range stays {
			if _, err := os.Stat(filepath.Join(dir, name, "file")); (err == nil) != want {
				t.Errorf("%s: it should stay (%v), and gives %v", name, want, err)
			}
		}
	})
}
