// Package packaging_test holds the files under packaging/ to the product. Building
// and installing the packages takes too long for it; packaging/trial does that.
package packaging_test

import (
	"encoding/xml"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"drover/internal/config"
	"drover/internal/lab/labtest"
)

const root = "../../"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(root + path)
	must(t, err)
	return data
}

func TestSystemdAcceptsTheUnit(t *testing.T) {
	labtest.Need(t, "systemd-analyze")
	unit := string(read(t, "packaging/systemd/drover.service"))
	if !strings.Contains(unit, "\nKillMode=process\n") {
		t.Error("without KillMode=process, a restart ends the replicas")
	}
	verify, dir := exec.Command("systemd-analyze", "verify", "--man=no"), t.TempDir()
	for _, name := range []string{"drover.service", "drover-replicas.service"} {
		text := strings.ReplaceAll(string(read(t, "packaging/systemd/"+name)), "/usr/bin/drover", "/bin/true")
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
		verify.Args = append(verify.Args, filepath.Join(dir, name))
	}
	// It only warns of an unknown key, and also of other units' faults.
	if out, err := verify.CombinedOutput(); err != nil || strings.Contains(string(out), "drover") {
		t.Errorf("%v: %s", err, out)
	}
}

func TestFirewallProfilesOpenThePorts(t *testing.T) {
	p := config.DefaultPorts
	udp, tcp := fmt.Sprintf("%d-%d", p.Heartbeat(), p.Discovery()), fmt.Sprintf("%d-%d", p.Copies(), p+config.PortCount-1)
	var service struct {
		Ports []struct {
			Protocol string `xml:"protocol,attr"`
			Range    string `xml:"port,attr"`
		} `xml:"port"`
	}
	must(t, xml.Unmarshal(read(t, "packaging/firewalld/drover.xml"), &service))
	if got, want := fmt.Sprint(service.Ports), fmt.Sprintf("[{udp %s} {tcp %s}]", udp, tcp); got != want {
		t.Errorf("firewalld opens %s, want %s", got, want)
	}
	if want := strings.ReplaceAll(fmt.Sprintf("\nports=%s/udp|%s/tcp\n", udp, tcp), "-", ":"); !strings.Contains(string(read(t, "packaging/ufw/drover")), want) {
		t.Errorf("ufw's profile lacks %q", want)
	}
}

func TestCloudInitNeedsOnlyARealSecret(t *testing.T) {
	var data struct {
		Files []struct{ Path, Content string } `json:"write_files"`
	}
	must(t, yaml.Unmarshal(read(t, "packaging/cloud-init.yaml"), &data))
	dir := t.TempDir()
	for _, file := range data.Files {
		must(t, os.WriteFile(filepath.Join(dir, filepath.Base(file.Path)), []byte(file.Content), 0o600))
	}
	if _, errs, warnings := config.Verify(filepath.Join(dir, "drover.yaml"), ""); len(errs) != 1 || errs[0].Key != "secret_file" || len(warnings) > 0 {
		t.Errorf("want only the stand-in secret refused, got %v, and the warnings %v", errs, warnings)
	}
}

func TestStaticPodIsAPod(t *testing.T) {
	var pod corev1.Pod
	must(t, yaml.UnmarshalStrict(read(t, "packaging/container/static-pod.yaml"), &pod))
	if !pod.Spec.HostNetwork || len(pod.Spec.Containers) != 1 || len(pod.Spec.Containers[0].VolumeMounts) != len(pod.Spec.Volumes) {
		t.Errorf("it is %+v", pod.Spec)
	}
}

func TestPackagedFilesExist(t *testing.T) {
	for _, match := range regexp.MustCompile(`(?:src|install|remove): ([^\s,"]+)`).FindAllSubmatch(read(t, "packaging/nfpm.yaml"), -1) {
		if found, _ := filepath.Glob(root + string(match[1])); len(found) == 0 && !strings.HasPrefix(string(match[1]), "dist/") {
			t.Errorf("there is no %s", match[1])
		}
	}
}

func TestEveryLinkedModuleHasItsNotice(t *testing.T) {
	cmd := exec.Command(root + "scripts/notices")
	cmd.Stderr = os.Stderr
	notices, err := cmd.Output()
	must(t, err)
	for _, module := range []string{"Go go1", "go.etcd.io/etcd/server/v3 v", "github.com/hashicorp/memberlist v"} {
		if !strings.Contains(string(notices), "\n======== "+module) {
			t.Errorf("there is no notice of %s", module)
		}
	}
}

func TestLinksInTheManualLeadSomewhere(t *testing.T) {
	pages, err := filepath.Glob(root + "docs/*/*.md")
	must(t, err)
	link, heading := regexp.MustCompile(`\]\(([^):#\s]*)(?:#([^)\s]+))?\)`), regexp.MustCompile(`(?m)^#+ (.*)`)
	notInAnchor := regexp.MustCompile(`[^\pL\pN _-]`)
	for _, page := range append(pages, root+"README.md", root+"CONTRIBUTING.md", root+"docs/README.md", root+"docs/architecture.md", root+"docs/testing.md") {
		text, err := os.ReadFile(page)
		must(t, err)
		name := strings.TrimPrefix(page, root+"docs/")
		if slices.Contains(pages, page) && !strings.Contains(string(read(t, "docs/README.md")), "("+name+")") {
			t.Errorf("docs/README.md does not list %s", name)
		}
		for _, match := range link.FindAllStringSubmatch(string(text), -1) {
			target := page
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
			}
			_, err := os.Stat(target)
			found := err == nil && match[2] == ""
			content, _ := os.ReadFile(target) // a folder has no headings
			for _, h := range heading.FindAllStringSubmatch(string(content), -1) {
				found = found || strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == match[2]
			}
			if !found {
				t.Errorf("%s: %s leads nowhere", page, match[0][1:])
			}
		}
	}
}
