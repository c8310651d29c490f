// Package plugins is what the author of a communicator plugin needs. A plugin
// is a program named fedcomm-plugin-NAME whose main calls [Serve] with the
// constructor of a [communicator.Backend]. Plugins in other languages implement
// plugin.proto, in this folder.
package plugins

import (
	"context"
	"os"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/pluginhost/channel"
)

// Config is what a backend is told when it joins.
type Config struct {
	// Settings holds every setting that was given, checked, under its upper-case
	// name, such as COMMUNICATOR_ADDRESS. Switches read "on" or "off". A plugin
	// named NAME also gets any setting that starts with COMMUNICATOR_NAME_.
	Settings map[string]string
	// Rank is -1, and Size is 0, if not set.
	Rank, Size int
	// Timeout is the limit on one call, which the Comm enforces. JoinTimeout is the
	// limit on joining, which the backend enforces; zero means its own default.
	Timeout, JoinTimeout time.Duration
	// Logger writes to the host's log.
	Logger hclog.Logger
	// InProcess is set if the backend shares the trainer's process, and must
	// leave process-wide state alone.
	InProcess bool
}

// Constructor joins a job. Its context bounds only the joining.
type Constructor func(ctx context.Context, config Config) (communicator.Backend, error)

// Serve runs this process as a plugin, and takes over standard input. It returns
// when the host closes its communicator, and the process must then exit at once.
// If the host dies, Serve aborts the job and exits.
func Serve(construct Constructor) { channel.Serve(construct.linked) }

func (construct Constructor) linked(ctx context.Context, config channel.Config) (communicator.Backend, error) {
	return construct(ctx, Config(config))
}

// Register links a backend into this program under a name, so that no plugin
// need be installed. The factory runs it by starting the program again, and in
// that process Register serves and never returns. So call it from an init
// function. It panics if the name is taken.
func Register(name string, construct Constructor) {
	name = strings.ToLower(name)
	if requested, ok := channel.Requested(); ok && requested == name {
		Serve(construct)
		os.Exit(0)
	}
	if !channel.Link(name, construct.linked) {
		panic("plugins: two backends are registered as " + name)
	}
}
