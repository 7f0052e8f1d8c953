package config

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const (
	root      = "../.."
	reference = root + "/docs/reference/configuration.md"
)

func readText(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func glob(t *testing.T, patterns ...string) (paths []string) {
	t.Helper()
	for _, pattern := range patterns {
		found, err := filepath.Glob(pattern)
		must(t, err)
		paths = append(paths, found...)
	}
	if len(paths) == 0 {
		t.Fatalf("no file matches %v", patterns)
	}
	return paths
}

// loadExample checks text as a config whose named files all exist.
func loadExample(t *testing.T, name, text string) *Config {
	t.Helper()
	cert, key := newKeyPair(t)
	d := newDecoder(name, "/etc/drover")
	d.read = func(name string) ([]byte, error) {
		if strings.Contains(name, "token") || strings.Contains(name, "password") {
			return []byte("token-or-password"), nil
		}
		return []byte(cert + key), nil
	}
	d.decode([]byte(text))
	cfg, err := d.result()
	if err != nil {
		t.Error(err)
	} else {
		checkExcerpt(t, d.bundle)
	}
	return cfg
}

func TestExampleFiles(t *testing.T) {
	for _, path := range glob(t, root+"/examples/*.yaml", root+"/examples/*/drover.yaml") {
		if cfg := loadExample(t, path, readText(t, path)); cfg != nil && len(cfg.Warnings) > 0 {
			t.Error(cfg.Warnings)
		}
	}
}

// Every block fenced as yaml is a drover config, or top-level keys of one.
// Fence the YAML of other programs as yml.
func TestExamplesInTheDocs(t *testing.T) {
	fence := regexp.MustCompile("(?ms)^( *)```yaml\n(.*?)^ *```")
	count := 0
	for _, path := range glob(t, root+"/README.md", root+"/docs/*.md", root+"/docs/*/*.md", root+"/examples/*.md") {
		page := readText(t, path)
		for _, at := range fence.FindAllStringSubmatchIndex(page, -1) {
			// Blank lines in front make an error's line that of the page.
			text := strings.Repeat("\n", strings.Count(page[:at[4]], "\n")) + page[at[4]:at[5]]
			text = strings.ReplaceAll(text, "\n"+page[at[2]:at[3]], "\n")
			for _, required := range []string{"cluster: lab", "nodes: 3", "secret_file: secret"} {
				if key, _, _ := strings.Cut(required, " "); !strings.Contains(text, "\n"+key) {
					text += required + "\n"
				}
			}
			loadExample(t, path, text)
			count++
		}
	}
	if count == 0 {
		t.Error("found no example")
	}
}

func TestReferenceListsExactlyTheKeys(t *testing.T) {
	var decoded, documented []string
	asks := regexp.MustCompile(`\.(?:get|require)\("(\w+)"\)`)
	for _, path := range glob(t, "*.go") {
		for _, match := range asks.FindAllStringSubmatch(readText(t, path), -1) {
			decoded = append(decoded, match[1])
		}
	}
	for _, match := range regexp.MustCompile("(?m)^\\| `(\\w+)` \\|").FindAllStringSubmatch(readText(t, reference), -1) {
		documented = append(documented, match[1])
	}
	// A word that is a key in three maps needs three rows.
	slices.Sort(decoded)
	slices.Sort(documented)
	if d := diff(decoded, documented); d != "" || len(decoded) == 0 {
		t.Errorf("keys of the loader (-) and rows of the reference (+):\n%s", d)
	}
}

func TestReferenceStatesTheLimits(t *testing.T) {
	page := readText(t, reference)
	for _, row := range []string{
		fmt.Sprintf("file | %d KiB, and %d keys", MaxConfigSize>>10, maxTokens),
		fmt.Sprintf("names | %d KiB", MaxBundleSize>>10),
		fmt.Sprintf("secret | %d bytes to %d KiB", MinSecretSize, MaxFileSize>>10),
		fmt.Sprintf("| %d levels", maxDepth),
		fmt.Sprintf("map | %d |", maxEntries),
		fmt.Sprintf("key | %d bytes", maxKeySize),
		fmt.Sprintf("| %d values and %d MiB", maxExpanded, maxTextSize>>20),
		fmt.Sprintf("Nodes | %d |", maxNodes),
		fmt.Sprintf("Addresses | %d, with %d IPs", MaxAddresses, maxIPs),
		fmt.Sprintf("IP | %d |", maxListeners),
		fmt.Sprintf("shown | %d |", maxErrors),
	} {
		if !strings.Contains(page, row) {
			t.Errorf("the reference lacks %q", row)
		}
	}
}
