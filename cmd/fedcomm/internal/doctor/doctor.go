// Package doctor checks what a process needs in order to join its job, without
// joining it, and says how to fix what fails.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/factory"
	"github.com/fedcomm/fedcomm/internal/pluginhost/channel"
	"github.com/fedcomm/fedcomm/internal/pluginhost/lookup"
	"github.com/fedcomm/fedcomm/internal/settings"
	"github.com/fedcomm/fedcomm/internal/sys/terminal"
	"github.com/fedcomm/fedcomm/internal/version"
	"github.com/fedcomm/fedcomm/plugins"
	"github.com/fedcomm/fedcomm/plugins/tcp"
)

// exam is one run. It prints each finding at once, since the next may take a while.
type exam struct {
	out                io.Writer
	sources            settings.Sources
	values             settings.Values
	failures, warnings int
}

// Run reports to out, and returns an error if a check failed.
func Run(ctx context.Context, out io.Writer, args, environment []string) error {
	e := &exam{out: out, sources: settings.Sources{Args: args, Environment: environment}}
	fmt.Fprintf(out, "fedcomm %s\n\n", version.String())
	e.run(ctx)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case e.failures > 0:
		return fmt.Errorf("%s failed", english.Plural(e.failures, "check", ""))
	case e.warnings > 0:
		fmt.Fprintf(out, "\nNothing failed, but read the %s.\n", english.PluralWord(e.warnings, "warning", ""))
	default:
		fmt.Fprintln(out, "\nAll checks passed.")
	}
	return nil
}

func (e *exam) run(ctx context.Context) {
	var err error
	e.values, err = settings.Resolve(e.sources)
	if err == nil {
		_, err = e.values.Inherit(e.sources.Environment)
	}
	if err != nil {
		e.fail("settings", err) // and no values: a misspelt name may hold a secret
		return
	}
	e.printSettings()
	kind := e.values[settings.Type].Text
	if kind == "" || kind == "local" {
		e.checkAlone(ctx)
		e.checkGPU(ctx, "local")
		return
	}
	e.checkPlugin(ctx)
	config := plugins.Config{Settings: e.values.Texts(), Rank: e.values.Int(settings.Rank, -1), Size: e.values.Int(settings.WorldSize, 0)}
	switch {
	case kind == "federated":
		e.checkFederation(ctx, config)
	case kind == "tcp" || kind == "nccl": // nccl's ranks meet by tcp
		e.checkCluster(ctx, config)
	case e.failures == 0:
		e.warn("job", "only a run checks the %s plugin's own settings; try `fedcomm bench --sizes 8` on every rank", kind)
	}
	e.checkGPU(ctx, kind)
}

// secretive matches the names of plugins' own settings that had better not be shown.
var secretive = regexp.MustCompile(`TOKEN|SECRET|PASS|KEY|CREDENTIAL`)

func (e *exam) printSettings() {
	if len(e.values) == 0 {
		return
	}
	table := tabwriter.NewWriter(e.out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "SETTING\tVALUE\tFROM")
	for _, name := range slices.Sorted(maps.Keys(e.values)) {
		value, secret := e.values[name], secretive.MatchString(name)
		if i := slices.IndexFunc(settings.Table, func(s settings.Setting) bool { return s.Name == name }); i >= 0 {
			secret = settings.Table[i].Secret
		}
		if secret {
			value.Text = "(hidden)"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\n", terminal.Printable(name), terminal.Printable(value.Text), terminal.Printable(value.Source))
	}
	fmt.Fprintln(table)
	_ = table.Flush() // like every line of the report
}

// checkAlone leaves it to the factory, which has nobody to dial, to tell working
// alone from a job that is half configured.
func (e *exam) checkAlone(ctx context.Context) {
	comm, err := factory.New(ctx, factory.WithArgs(e.sources.Args), factory.WithEnvironment(e.sources.Environment),
		factory.WithSettings(map[string]string{settings.Timeline: ""}), factory.WithLogger(hclog.NewNullLogger()))
	if err == nil {
		err = comm.Close()
	}
	if err != nil {
		e.fail("settings", err)
	} else {
		e.pass("job", "local is a world of one, with no plugin and no network")
	}
}

func (e *exam) checkPlugin(ctx context.Context) {
	// What the plugin logs at this stage is trouble, such as a lack of shared memory.
	var remarks strings.Builder
	log := hclog.New(&hclog.LoggerOptions{Output: &remarks, Level: hclog.Warn, DisableTime: true})
	command, err := lookup.Find(e.values, e.sources.Environment, log)
	if err != nil {
		e.fail("plugin", err)
		return
	}
	if inProcess := e.values[settings.InProcess]; inProcess.Text == "on" {
		if len(command.Args) == 0 || channel.Linked()[command.Name] == nil {
			e.fail("plugin", fmt.Errorf("%s is on, but the plugin is the separate program %s; turn the setting off", inProcess.Source, command.Path))
		} else {
			e.pass("plugin", "%s runs inside this process", command.Name)
		}
		return
	}
	began := time.Now()
	plugin, err := channel.Start(ctx, command)
	took := time.Since(began)
	if err == nil {
		err = plugin.Stop()
	}
	if err != nil {
		e.fail("plugin", err)
		return
	}
	origin := lookup.All(e.values, e.sources.Environment)[command.Name].Origin
	e.pass("plugin", "%s (%s) started in %v", command.Path, origin, took.Round(time.Millisecond))
	for line := range strings.Lines(remarks.String()) {
		e.warn("plugin", "%s", strings.TrimSpace(strings.TrimPrefix(line, "[WARN]")))
	}
}

func (e *exam) checkCluster(ctx context.Context, config plugins.Config) {
	switch worked, err := tcp.Check(ctx, config); {
	case errors.Is(err, communicator.ErrPeerLost):
		e.warn("network", "%v", err)
	case err != nil:
		e.fail("network", err)
	default:
		e.pass("network", "%s", worked)
	}
}

func (e *exam) pass(subject, format string, args ...any) {
	e.print("ok", subject, fmt.Sprintf(format, args...))
}

func (e *exam) warn(subject, format string, args ...any) {
	e.warnings++
	e.problem("WARN", subject, fmt.Sprintf(format, args...))
}

func (e *exam) fail(subject string, err error) {
	e.failures++
	e.problem("FAIL", subject, err.Error())
}

// problem gives the remedy, which follows the last semicolon of every message, a line of its own.
func (e *exam) problem(verdict, subject, message string) {
	if at := strings.LastIndex(message, "; "); at >= 0 {
		e.print(verdict, subject, message[:at])
		e.print("", "", "Fix: "+message[at+2:])
	} else {
		e.print(verdict, subject, message)
	}
}

func (e *exam) print(verdict, subject, text string) {
	fmt.Fprintf(e.out, "%-4s  %-8s  %s\n", verdict, subject, terminal.Printable(text))
}
