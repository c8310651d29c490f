// Package factory picks a communicator from the settings, starts its plugin
// process and joins the job.
//
// Settings come from [WithSettings], then [WithArgs], then the environment, then
// the launcher that started the process, such as mpirun or srun;
// docs/settings.md lists them. A program that imports this package serves the
// built-in plugins by starting its own executable again. That child stops in this
// package's initialisation, so only packages initialised earlier run any code in it.
package factory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/pluginhost/channel"
	"github.com/fedcomm/fedcomm/internal/pluginhost/lookup"
	"github.com/fedcomm/fedcomm/internal/settings"
	"github.com/fedcomm/fedcomm/plugins"
	"github.com/fedcomm/fedcomm/plugins/federated"
)

// ErrNotConfigured means that nothing names a communicator or hints at a job with
// other ranks. A program that can work alone may then use [communicator.Local].
// A half-configured job gets a different error.
var ErrNotConfigured = errors.New("no communicator is set")

// Option changes where [New] finds its settings, or where it logs.
type Option func(*options)

type options struct {
	sources settings.Sources
	log     hclog.Logger
}

// WithArgs reads settings such as communicator=tcp or communicator_rank=2 from
// a command line, with keys in any case. It ignores other arguments.
func WithArgs(args []string) Option { return func(o *options) { o.sources.Args = args } }

// WithSettings gives settings that beat all others. Keys are in any case, and
// may leave out the prefix: "rank" means COMMUNICATOR_RANK.
func WithSettings(values map[string]string) Option {
	return func(o *options) { o.sources.Explicit = values }
}

// WithEnvironment replaces this process's environment, for settings, for PATH
// and for the plugin process. Its entries have the form of [os.Environ].
func WithEnvironment(environment []string) Option {
	return func(o *options) { o.sources.Environment = environment }
}

// WithLogger sends the communicator's and the plugin's log to log, in place of
// standard error at COMMUNICATOR_LOG_LEVEL.
func WithLogger(log hclog.Logger) Option { return func(o *options) { o.log = log } }

// New returns the world of the configured job, once every rank has joined it.
// The context bounds only the joining. Several may be open at once. Close the
// Comm to stop its plugin, which otherwise ends with this process.
func New(ctx context.Context, with ...Option) (*communicator.Comm, error) {
	if name, ok := channel.Requested(); ok {
		// Going on would start this program again, without end.
		return nil, fmt.Errorf("this program was started to serve the %s plugin, but has not registered it; call plugins.Register from an init function", name)
	}
	o := options{sources: settings.Sources{Environment: os.Environ()}}
	for _, option := range with {
		option(&o)
	}
	values, err := settings.Resolve(o.sources)
	if err != nil {
		return nil, err
	}
	if o.log == nil {
		o.log = hclog.New(&hclog.LoggerOptions{Name: "fedcomm", Level: hclog.LevelFromString(values[settings.LogLevel].Text), TimeFormat: "2006-01-02 15:04:05"})
	}
	if launcher, err := values.Inherit(o.sources.Environment); err != nil {
		return nil, err
	} else if launcher != "" {
		logLauncher(o.log, launcher, values)
	}
	tuning := communicator.Options{
		Timeout: cmp.Or(values.Duration(settings.Timeout), communicator.DefaultTimeout), Logger: o.log,
		Timeline: values[settings.Timeline].Text, TimelineCycles: values[settings.TimelineCycles].Text == "on",
	}
	var backend communicator.Backend
	switch values[settings.Type].Text {
	case "":
		err = noType(values, o.sources.Environment)
	case "local":
		backend, err = local(values)
	default:
		backend, err = join(ctx, values, o.sources.Environment, configure(values, tuning))
	}
	if err != nil {
		return nil, err
	}
	if err := checkProtection(values, backend.Info()); err != nil {
		backend.Abort(communicator.Errorf(communicator.ErrAborted, backend.Info().Rank, "%s cannot take part: %v", backend.Info().Describe(backend.Info().Rank), err))
		return nil, errors.Join(err, backend.Close())
	}
	world, err := communicator.New(ctx, backend, tuning)
	if err != nil {
		return nil, err
	}
	return world, attachDevices(world, values, o.sources.Environment)
}

func configure(values settings.Values, tuning communicator.Options) plugins.Config {
	return plugins.Config{
		Settings: values.Texts(), Rank: values.Int(settings.Rank, -1), Size: values.Int(settings.WorldSize, 0),
		Timeout: tuning.Timeout, JoinTimeout: values.Duration(settings.JoinTimeout),
		Logger: tuning.Logger, InProcess: values[settings.InProcess].Text == "on",
	}
}

func logLauncher(log hclog.Logger, launcher string, values settings.Values) {
	var fields []any
	for _, name := range []string{settings.Rank, settings.WorldSize, settings.LocalRank, settings.Address} {
		if value, ok := values[name]; ok {
			fields = append(fields, strings.ToLower(strings.TrimPrefix(name, settings.Type+"_")), value.Text)
		}
	}
	log.Info("started by "+launcher, fields...)
}

func join(ctx context.Context, values settings.Values, environment []string, config plugins.Config) (communicator.Backend, error) {
	command, err := lookup.Find(values, environment, config.Logger)
	if err != nil {
		return nil, err
	}
	if config.InProcess {
		construct := channel.Linked()[command.Name]
		if construct == nil || len(command.Args) == 0 {
			return nil, communicator.Invalidf("%s is on, but the %s plugin is the separate program %s; turn the setting off", values[settings.InProcess].Source, command.Name, command.Path)
		}
		config.Logger = config.Logger.Named(command.Name)
		return construct(ctx, channel.Config(config))
	}
	plugin, err := channel.Start(ctx, command)
	if err != nil {
		return nil, err
	}
	backend, err := plugin.Join(ctx, channel.Config(config))
	if err != nil {
		return nil, err
	}
	if backend.Info().Isolated {
		plugin.OnDeath(func() { federated.ReportDeath(config, backend.Info()) })
	}
	return backend, nil
}

func local(values settings.Values) (communicator.Backend, error) {
	for name, only := range map[string]int{settings.WorldSize: 1, settings.Rank: 0} {
		if values.Int(name, only) != only {
			return nil, communicator.Invalidf("%s is local, a world of one, but %s is %s; choose another communicator, or remove that setting",
				values[settings.Type].Source, values[name].Source, values[name].Text)
		}
	}
	return communicator.LocalBackend(), nil
}

func noType(values settings.Values, environment []string) error {
	types := strings.Join(lookup.Types(lookup.All(values, environment)), ", ")
	if hint, ok := values.JobHint(); ok {
		return communicator.Invalidf("%s is set, but COMMUNICATOR is not; set it to one of %s (local works alone)", hint.Source, types)
	}
	return fmt.Errorf("%w; set COMMUNICATOR to one of %s", ErrNotConfigured, types)
}
