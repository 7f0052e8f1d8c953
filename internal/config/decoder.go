package config

import (
	"cmp"
	"path/filepath"
)

// decoder fills in one Config.
type decoder struct {
	cfg            *Config
	errs, warnings report

	base       string                            // absolute
	read       func(name string) ([]byte, error) // a file, by its path as written
	bundle     Bundle                            // what has been read
	bundleSize int
	lacking    bool    // a file that it names is missing
	tracer     *tracer // only while the schema is made
	stored     bool    // the bundle may be a revision of an earlier release
	excerpt    bool    // the services are known, and their settings and files are not
	unwritten  bool    // no file exists yet
	builtins   builtins

	// These remember what was written, for checks across sections.
	secretAt    value
	seeds       map[host]bool
	labelValues map[string]map[string]bool // by label name
	listeners   []placed[Listen]
	backends    []placed[Backend] // those reached by TCP
	udpBackends []placed[Backend]
	scanned     int // addresses

	countedRoutes []placed[string]  // of the balancer being read
	serviceFiles  map[string][]byte // of the service being read
}

// placed is a setting and the place where it was written.
type placed[T any] struct {
	setting T
	from    value
}

// sections reads the top-level keys. A section may use what those above it have
// put in the Config.
func (d *decoder) sections(top *fields) {
	d.cfg.Cluster = top.require("cluster").name()
	d.secretFile(top.require("secret_file"))
	d.network(top.get("network"))
	d.nodes(top.require("nodes"))
	d.ports(top.get("port"))
	d.election(top.get("election"))
	d.drainTimeout(top.get("drain_timeout"))
	d.adminSocket(top.get("admin_socket"))
	d.labels(top.get("labels"))
	d.witness(top.get("witness"))
	d.store(top.get("store"))
	if d.bundle.Bare {
		return
	}
	d.addresses(top.get("addresses"))
	d.kubernetes(top.get("kubernetes"))
	d.services(top.get("services"))
	d.jobs(top.get("jobs"))
	d.balancers(top.get("balancers"))
	d.dns(top.get("dns"))
	d.web(top)
}

func newDecoder(name, base string) *decoder {
	d := &decoder{cfg: &Config{}, bundle: Bundle{Name: name}, seeds: map[host]bool{}, labelValues: map[string]map[string]bool{}}
	name = cmp.Or(name, "drover.yaml")
	d.errs.file, d.warnings.file = name, name
	var err error
	if d.base, err = filepath.Abs(base); err != nil {
		d.errs.add(position{}, "", "cannot tell where relative paths start: %v", err)
	}
	return d
}

func (d *decoder) decode(data []byte) {
	d.bundle.Main, d.bundleSize = data, len(data)
	if root, at := d.tree(data); root != nil {
		d.decodeTree(root, at)
	}
}

// tree returns nil for a text that is refused.
func (d *decoder) tree(data []byte) (root *node, at position) {
	body := parseYAML(data, &d.errs)
	if body == nil {
		return nil, at
	}
	return buildTree(body, &d.errs), startOf(body)
}

func (d *decoder) decodeTree(root *node, at position) {
	top := value{d: d, node: root, at: at}.fields("lines of `key: value`, such as `cluster: lab`")
	d.sections(top)
	if d.bundle.Bare {
		return
	}
	top.done()
	d.refuseClashes()
	d.refuseLoops(TCP, d.backends)
	d.refuseLoops(UDP, d.udpBackends)
	d.resolveSameHosts()
	d.cfg.Warnings = d.warnings.sorted()
}

func (d *decoder) result() (*Config, error) {
	if d.errs.count > 0 {
		return nil, d.errs.sorted()
	}
	return d.cfg, nil
}

// resolve makes a path of the config absolute.
func (d *decoder) resolve(path string) string { return resolve(d.base, path) }

func resolve(base, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(base, path)
}
