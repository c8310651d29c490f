package factory

import (
	"github.com/fedcomm/fedcomm/plugins"
	"github.com/fedcomm/fedcomm/plugins/federated"
	"github.com/fedcomm/fedcomm/plugins/tcp"
)

// These backends are linked into every program that uses the factory, so that
// it runs with nothing installed.
func init() {
	plugins.Register("federated", federated.New)
	plugins.Register("tcp", tcp.New)
}
