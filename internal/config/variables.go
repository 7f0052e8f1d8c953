package config

import (
	"regexp"
	"slices"
	"strings"

	"drover/internal/escape"
)

// The variables of a replica, besides those of PortVariable.
const (
	EnvService  = "SERVICE"
	EnvIndex    = "INDEX"
	EnvName     = "NAME"
	EnvReplicas = "REPLICAS"
	EnvNode     = "NODE"
	EnvAddress  = "ADDRESS"
	EnvHost     = "HOST"
	EnvPeers    = "PEERS"
	EnvPort     = "PORT"
	EnvDataDir  = "DATA_DIR"
	EnvFiles    = "FILES"
	EnvFence    = "FENCE"
)

// PortVariable names the variable that holds the port with this name.
func PortVariable(name string) string {
	return EnvPort + "_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
}

var variablePattern = regexp.MustCompile(`\$?\$\{\w+\}`)

// Expand replaces each ${NAME} that is in values. It leaves other text as it
// is, for a shell to read, except that $${NAME} gives ${NAME}.
func Expand(text string, values map[string]string) string {
	return variablePattern.ReplaceAllStringFunc(text, func(match string) string {
		if strings.HasPrefix(match, "$$") {
			return match[1:]
		}
		if value, known := values[match[2:len(match)-1]]; known {
			return value
		}
		return match
	})
}

// checkVariables warns of what looks like a variable of drover's, and is none.
func (v value) checkVariables(text string, p Program) {
	known := []string{EnvService, EnvIndex, EnvName, EnvReplicas, EnvNode, EnvAddress, EnvHost, EnvPeers, EnvDataDir, EnvFiles, EnvFence}
	for _, port := range p.Ports {
		known = append(known, EnvPort, PortVariable(port.Name))
	}
	for _, match := range variablePattern.FindAllString(text, -1) {
		name := match[2 : len(match)-1]
		switch {
		case strings.HasPrefix(match, "$$"), slices.Contains(known, strings.TrimPrefix(name, "DROVER_")), v.d.warnings.full():
		case name == EnvPort:
			v.warnf("${PORT} has no value; give the service a port, such as `port: auto`")
		case strings.HasPrefix(name, EnvPort+"_") || name == strings.ToUpper(name) && name != "HOME" && nearest(name, known) != "":
			v.warnf("drover has no variable %s and leaves it as it is%s", escape.Quote(name), didYouMean(name, known))
		}
	}
}
