package config

import (
	"strings"
	"testing"
	"time"
)

// service returns a config with one service that has these keys.
func service(keys ...string) string {
	return head + "labels: {n1: {zone: a}}\nservices:\n  db: {command: db}\n  s:\n    " + strings.Join(keys, "\n    ") + "\n"
}

func process(keys ...string) string { return service(append(keys, "command: app")...) }

func parseService(t *testing.T, text, base, file string) (*Config, Service) {
	t.Helper()
	cfg, err := Parse(Bundle{Main: []byte(text), Files: map[string][]byte{"f": []byte(file)}}, base)
	must(t, err)
	return cfg, cfg.Services[1]
}

func TestCredentialsReplaceNoFile(t *testing.T) {
	text := service("command: app", "store_credentials: etcd", "files: {etcd/ca.crt: f}")
	_, err := Parse(Bundle{Main: []byte(text), Files: map[string][]byte{"f": nil}}, "/etc")
	if err == nil || !strings.Contains(err.Error(), "is in the way") {
		t.Errorf("got %v", err)
	}
}

func TestAWholeService(t *testing.T) {
	cfg, got := parseService(t, service(
		"replicas: 3", "image: registry.lab.example/search:8", "ports: {http: 9200, transport: auto}", `env: {discovery.seed_hosts: "${PEERS}"}`,
		"files: {/etc/ca.crt: f}", `volumes: ["${DATA_DIR}:/data", "cache:/cache:ro,z"]`, "resources: {cpu: 500m, memory: 4GiB}",
		"spread: [zone, node]", "max_per: {node: 1}", "majority: zone", `conflicts: ["web-*"]`, "with: db", "data: true",
		"check: {http: /, port: transport}", "login: {user: u, password_file: f}",
	)+"addresses: {api: 192.0.2.100}\nbalancers: {b: {listen: api:9200, backends: {service: s}}}", "/etc", "text\n")
	check := defaultCheck(CheckTCP)
	check.Kind, check.Path = CheckHTTP, "/"
	want := Service{
		Name: "s", Replicas: 3, Spread: []string{"zone", "node"}, MaxPer: map[string]int{"node": 1}, Majority: "zone",
		Conflicts: []string{"web-*"}, With: []string{"db"}, ReplaceAfter: 10 * time.Second, ReadyTimeout: 2 * time.Minute,
		MinReady: 30 * time.Second,
		Workload: Workload{
			Program: Program{
				Image: "registry.lab.example/search:8", Env: map[string]string{"discovery.seed_hosts": "${PEERS}"},
				Ports: []ServicePort{{Name: "http", Number: 9200}, {Name: "transport"}}, Files: map[string][]byte{"/etc/ca.crt": []byte("text\n")},
				Volumes:   []Volume{{"${DATA_DIR}", "/data", ""}, {"cache", "/cache", "ro,z"}},
				Resources: Resources{MilliCPU: 500, Memory: 4 << 30}, Data: true,
			},
			Version: "df0d7ae098e8", // must never change: an upgrade would restart every replica
			Check:   &check, CheckPort: "transport", StopTimeout: 10 * time.Second, DrainTimeout: 30 * time.Second,
			Balanced: []string{"http"}, Logs: LogLimits{10 << 20, 3}, Login: &Login{"u", "text"}, Patience: Patience{time.Minute, 5 * time.Minute},
		},
	}
	if d := diff(want, got); d != "" {
		t.Error(d)
	}
	if b := cfg.Balancers[0]; b.Backends[0].PortName != "http" || !b.Listen[0].Shared || len(cfg.Warnings) > 0 {
		t.Errorf("got %+v, and the warnings %v", b, cfg.Warnings)
	}
}

func TestWhatRestartsAService(t *testing.T) {
	version := func(key, base, file string) string {
		_, s := parseService(t, service("command: ./app", "files: {a: f}", "port: auto", key), base, file)
		return s.Version
	}
	plain := version("", "/etc", "a")
	for key, restarts := range map[string]bool{
		"replicas: 9": false, "where: {zone: a}": false, "check: {http: /}": false, "stop_timeout: 1s": false, "env: {}": false, "data: false": false,
		"limits: {}": false, "restart_after: never": false, "limits: {core: 0}": true, "env: {A: {file: f}}": true,
		"env: {A: b}": true, "user: app": true, "dir: /": true, "ports: {b: 1}": true, "resources: {cpu: 1}": true, "data: true": true, "exclusive: true": true,
	} {
		if got := version(key, "/etc", "a") != plain; got != restarts {
			t.Errorf("%s: restarts is %t", key, got)
		}
	}
	if version("", "/elsewhere", "a") != plain || version("", "/etc", "b") == plain {
		t.Error("the version must follow the files' content, and not the config's folder")
	}
}

func TestServiceErrors(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{service("replicas: 1"), "needs the key command, or image"},
		{service("comand: app"), `did you mean "command"?`},
		{service("image: Bad Image"), "expected an image"},
		{service("image: a", "volumes: /data"), "SOURCE:/TARGET"},
		{service("image: a", "volumes: a:/b:rx"), "expected the option"},
		{service("image: a", "files: {etc/a: f}"), "needs an absolute path"},
		{service("image: a", "store_credentials: etcd"), "needs an absolute path"},
		{process("store_credentials: {folder: etcd}"), "prefix"},
		{process("store_credentials: {folder: etcd, prefix: []}"), "at least one prefix"},
		{process("store_credentials: {folder: etcd, prefix: ''}"), "the beginning of keys"},
		{process("store_credentials: {folder: etcd, prefix: /app/*}"), "leave out the *"},
		{process("store_credentials: true"), "the folder in which the replica finds them"},
		{process("store_credentials: ../etcd"), "the path of a folder"},
		{process("replicas: many"), "a number, or all"},
		{process("replicas: 2", "majority: zone"), "needs 3 replicas"},
		{process("max_per: {node: 0}"), "from 1 to"},
		{process("spread: [node, node]"), "already in the list"},
		{process("conflicts: db web"), "several go in a list"},
		{process(`conflicts: "db["`), "or a glob"},
		{process("with: dbb"), `did you mean "db"?`},
		{process("with: s"), "leads back to s"},
		{process("with: db", `conflicts: "d*"`), "`conflicts` forbids"},
		{process("port: 70000"), "65535"},
		{process("port: 7642"), "drover's own ports"},
		{process("port: auto:80"), "network of its own"},
		{process("ports: {a: 80, b: 80}"), "same number"},
		{process("ports: {a-b: 80, a_b: 81}"), "same name"},
		{process("check: {http: /}"), "no port to check"},
		{process("port: auto", "check: {http: /, port: web}"), `no port "web"`},
		{process("files: {../a: f}"), "no `..`"},
		{process("files: {/etc/a: f}"), "${FILES}/a"},
		{process("volumes: a:/b"), "only to a service with an image"},
		{process("resources: {cpu: NaN}"), "number of cores"},
		{process("limits: {nofile: unlimited}"), "a whole number from 64"},
		{process("limits: {nofiles: 1024}"), `did you mean "nofile"?`},
		{process("limits: {memlock: 65536}"), "unlimited, or a size"},
		{process("limits: {memlock: -1}"), "unlimited, or a size"},
		{process("env: {A: {fil: f}}"), `did you mean "file"?`},
		{process("restart_after: 0"), "1s"},
		{process("env: [A=b]"), "expected a map"},
		{process() + "  DB: {command: db}", "only in letter case"},
		{process() + "balancers: {b: {listen: ':80', backends: {service: s}}}", "has no port"},
		{process("port: 80") + "balancers: {b: {listen: ':80', backends: {service: s}}}", "drover's own listener"},
	} {
		expectError(t, c.text, c.want)
	}
}

func TestServiceWarnings(t *testing.T) {
	for key, want := range map[string]string{
		"spread: zoen": `did you mean "zone"?`, "conflicts: dbb": `did you mean "db"?`,
		`env: {A: "${PORT}"}`: "give the service a port", `env: {A: "${DATADIR} ${PATH} ${x} $${PEER}"}`: `did you mean "DATA_DIR"?`,
	} {
		cfg, _ := parseService(t, process(key), "/etc", "")
		expectOne(t, key, cfg.Warnings, want)
	}
}

func TestExpand(t *testing.T) {
	if got := Expand("${A}${A} $A ${B} $${A} $$ ${", map[string]string{"A": "${B}", "B": "b"}); got != "${B}${B} $A b ${A} $$ ${" {
		t.Errorf("got %q", got)
	}
}

func TestAVariableFromAFile(t *testing.T) {
	text := process("env: {PASSWORD: {file: f}}")
	_, clean := parseService(t, text, "/etc", " p${NAME}\n2")
	if got := clean.SecretEnv["PASSWORD"]; got != " p${NAME}\n2" || clean.Env != nil {
		t.Errorf("it is %q, beside %v", got, clean.Env)
	}
	inUTF16 := "\xff\xfe" + strings.Join(strings.Split(" p${NAME}\r\n2\r\n", ""), "\x00") + "\x00"
	for _, saved := range []string{" p${NAME}\n2\n", " p${NAME}\n2\n\n", "\ufeff p${NAME}\r\n2\r\n", inUTF16} {
		if _, s := parseService(t, text, "/etc", saved); s.Version != clean.Version {
			t.Errorf("%q reads as %q", saved, s.SecretEnv["PASSWORD"])
		}
	}
	if _, s := parseService(t, text, "/etc", "other"); s.Version == clean.Version {
		t.Error("a new value would not roll out")
	}
	for saved, want := range map[string]string{"\r\n": "is empty", "sesame\x00": "not text", "sesame\xff": "not text", strings.Repeat("sesame", 11000): "64 KiB"} {
		_, err := Parse(Bundle{Main: []byte(text), Files: map[string][]byte{"f": []byte(saved)}}, "/etc")
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "sesame") {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
