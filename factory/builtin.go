package factory

import (
	"github.com/fedcomm/fedcomm/communicator"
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

// deathReports tell a job that this rank's plugin has died, for the backends whose
// peers cannot see that for themselves.
var deathReports = map[string]func(plugins.Config, communicator.Info){"federated": reportDeath}
