package layout_test

import (
	"go/ast"
	"go/types"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// starters may start a process and leave it running.
var starters = []string{"internal/child/", "internal/runner/guard/", "internal/health/", "internal/lab/"}

// startOfACommand goes by names, for want of types: a variable, or a field named cmd.
var startOfACommand = regexp.MustCompile(`^(\w+|.*[cC]md)\.Start$`)

// Other code may only start what package child has prepared, or run a command under a
// context and wait for its end.
func TestFewPackagesStartLongLivedProcesses(t *testing.T) {
	raw := []string{"exec.Command", "os.StartProcess", "syscall.StartProcess", "syscall.ForkExec"}
	allowed := 0
	eachFile(t, func(name string, file *ast.File) {
		var uses []string
		for node := range ast.Preorder(file) {
			if selector, ok := node.(*ast.SelectorExpr); ok {
				uses = append(uses, types.ExprString(selector))
			}
		}
		hasCommands := slices.ContainsFunc(uses, func(use string) bool { return strings.HasPrefix(use, "exec.") })
		for _, use := range uses {
			switch {
			case !slices.Contains(raw, use) && (!hasCommands || !startOfACommand.MatchString(use)):
			case slices.ContainsFunc(starters, func(folder string) bool { return strings.HasPrefix(name, folder) }):
				allowed++
			default:
				t.Errorf("%s uses %s: let package child start the process, or use exec.CommandContext and wait for it", name, use)
			}
		}
	})
	if allowed == 0 {
		t.Error("it finds no start even where there are some")
	}
}
