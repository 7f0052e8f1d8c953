package child

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"drover/internal/sandbox"
)

// Role is a kind of child that runs without the keeper's rights. Each has a user of its own.
type Role int

// The roles.
const (
	Worker Role = iota
	Web
	Kube
)

func (r Role) String() string { return [...]string{"worker", "web", "kube"}[r] }

// Confinement is what a child is left with. It can read the system's files, such as
// /etc/resolv.conf, /proc and the certificate authorities, and write none. It must not
// count on opening a Unix socket, other than a pair. The kernel's limits for one user hold
// for it, such as fs.pipe-user-pages-soft.
type Confinement struct {
	Role Role
	// Capabilities, such as unix.CAP_NET_RAW, are given if the keeper has them.
	Capabilities []int
	// Private are the absolute paths of the secret, the config and the data folder.
	Private []string
}

// confineVariable carries a confineOrder to the child. A binary that does not know it
// ignores it, as it would not a flag.
const confineVariable = "DROVER_CONFINE"

type confineOrder struct {
	Confinement
	Keeper  int  // its PID
	Entered bool // the child has done it, and has executed itself again
}

func (o confineOrder) variable() string {
	text, _ := json.Marshal(o) // numbers and strings
	return confineVariable + "=" + string(text)
}

// harmlessVariables are all that a confined child gets of the keeper's environment.
var harmlessVariables = []string{
	"GODEBUG", "GOGC", "GOMAXPROCS", "GOMEMLIMIT", "GOTRACEBACK", "GORACE", "TZ", "SSL_CERT_FILE", "SSL_CERT_DIR",
}

// ProxyVariables returns the keeper's, for a child that calls out in HTTP.
func ProxyVariables() []string {
	return variables("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")
}

func variables(names ...string) []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return !slices.Contains(names, name)
	})
}

// Apply has a child of Command confine itself when it calls Keeper, which is before it
// reads anything. It replaces the command's environment.
func (c Confinement) Apply(cmd *exec.Cmd) {
	cmd.Env = append(variables(harmlessVariables...), confineOrder{Confinement: c, Keeper: os.Getpid()}.variable())
}

// Weakness says why a confined child could read the secret on this machine, if it could.
func Weakness() error { return sandbox.Confinement{}.Weakness() }

// Confined reports, after Keeper, whether this process is. An older keeper asks for no confinement.
func Confined() bool { return os.Getenv(confineVariable) != "" }

// Outdated reports whether files have been replaced so that this process's confinement no
// longer fits: it cannot read the resolver's, or the config's folder has come out from under
// its cover. Only a new process can mend that.
func Outdated() bool {
	var order confineOrder
	if json.Unmarshal([]byte(os.Getenv(confineVariable)), &order) != nil {
		return false
	}
	return sandbox.LostFiles() || slices.ContainsFunc(order.Private, func(path string) bool {
		_, err := os.ReadFile(path)
		return err == nil
	})
}

// confineSelf returns only in a process that is as confined as its keeper asked.
//
// The child does this itself, as the keeper must start it from a thread that lasts, and
// cannot spoil that one. Rights belong to a thread, so one gives them up and then executes
// the binary again.
func confineSelf() error {
	if !Confined() {
		return nil
	}
	var order confineOrder
	if err := json.Unmarshal([]byte(os.Getenv(confineVariable)), &order); err != nil {
		return err
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if order.Entered {
		return order.settle()
	}
	leaveTerminal()
	dropInherited()
	if err := holdAuthorities(); err != nil {
		return err
	}
	confinement := sandbox.Confinement{
		Number: int(order.Role), Capabilities: sandbox.CapabilitiesOf(order.Capabilities...), Private: order.Private,
		Shown: slices.DeleteFunc(filepath.SplitList(os.Getenv("SSL_CERT_DIR")), func(dir string) bool { return !filepath.IsAbs(dir) }),
	}
	if err := confinement.Enter(Self); err != nil {
		return err
	}
	if err := order.dieWithKeeper(); err != nil {
		return err
	}
	order.Entered = true
	os.Unsetenv(confineVariable)
	return syscall.Exec(Self, os.Args, append(os.Environ(), order.variable()))
}

// leaveTerminal is for a keeper that was started by hand. A process may type into its
// controlling terminal (TIOCSTI), and so into root's shell. It can still write its log there.
func leaveTerminal() {
	if terminal, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err == nil { // else it has none
		_ = unix.IoctlSetInt(terminal, unix.TIOCNOTTY, 0) // it fails only if the terminal has just gone
		unix.Close(terminal)
	}
}

// dropInherited has the exec close what the keeper's own parent has left open, such as a
// script's lock or a file of credentials.
func dropInherited() {
	open, _ := os.ReadDir("/proc/self/fd") // without /proc this process would not have started
	for _, entry := range open {
		if fd, err := strconv.Atoi(entry.Name()); err == nil && fd > socketFD {
			unix.CloseOnExec(fd)
		}
	}
}

// holdAuthorities copies $SSL_CERT_FILE into memory, as it may be the keeper's alone.
func holdAuthorities() error {
	certificates, err := os.ReadFile(os.Getenv("SSL_CERT_FILE"))
	if err != nil {
		return nil //nolint:nilerr // there is none, or whoever needs it will say so
	}
	fd, err := unix.MemfdCreate("authorities", 0)
	if err != nil {
		return err
	}
	path := fmt.Sprint("/proc/self/fd/", fd)
	return errors.Join(os.WriteFile(path, certificates, 0), os.Setenv("SSL_CERT_FILE", path))
}

// settle sets what an exec resets.
func (o confineOrder) settle() error {
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil { // so its user cannot trace it
		return err
	}
	name := []byte("drover-" + o.Role.String() + "\x00")
	_, _, _ = unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_NAME, uintptr(unsafe.Pointer(&name[0])), 0) // it is only for ps
	return o.dieWithKeeper()
}

// dieWithKeeper asks again for the signal that a change of user or capabilities clears.
func (o confineOrder) dieWithKeeper() error {
	if err := unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0); err != nil {
		return err
	}
	if os.Getppid() != o.Keeper {
		return errors.New("the keeper has ended")
	}
	return nil
}
