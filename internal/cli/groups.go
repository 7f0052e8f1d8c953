package cli

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// groupCommands sorts the list in the help by what one comes to do. A command that
// is not named here is listed after these.
func groupCommands(root *cobra.Command) {
	for _, group := range []struct{ title, names string }{
		{"Start", "demo init import check run upgrade doctor"},
		{"Look", "status events logs stats whatif config dashboard"},
		{"Change", "plan apply rollback scale move drain resume forget abandon backend"},
		{"Store and Kubernetes", "store kube"},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title + ":"})
		for _, cmd := range root.Commands() {
			if slices.Contains(strings.Fields(group.names), cmd.Name()) {
				cmd.GroupID = group.title
			}
		}
	}
}
