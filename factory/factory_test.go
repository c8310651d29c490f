package factory_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/factory"
	"github.com/fedcomm/fedcomm/internal/pluginhost/channel"
	"github.com/fedcomm/fedcomm/internal/pluginhost/lookup"
	"github.com/fedcomm/fedcomm/plugins"
)

// solo is a world of one that reports how it was started.
type solo struct {
	communicator.Backend
	facts map[string]string
}

func (s solo) Info() communicator.Info {
	return communicator.Info{Name: "solo", Size: 1, Facts: s.facts}
}
func (solo) Close() error { return nil }

func init() {
	plugins.Register("solo", func(_ context.Context, config plugins.Config) (communicator.Backend, error) {
		config.Logger.Warn("hello from the backend")
		return solo{facts: map[string]string{"origin": os.Getenv("ORIGIN"), "colour": config.Settings["COMMUNICATOR_SOLO_COLOUR"]}}, nil
	})
}

// install writes a script that serves solo, and that reports origin.
func install(t *testing.T, name, origin string) (dir string) {
	dir = t.TempDir()
	self, _ := os.Executable()
	script := "#!/bin/sh\nORIGIN=" + origin + " exec " + self + " " + channel.ServeFlag + "solo\n"
	if err := os.WriteFile(filepath.Join(dir, name), []byte(script), 0o700); err != nil {
		t.Fatal(err)
	}
	return dir
}

func open(t *testing.T, environment ...string) (communicator.Info, error) {
	comm, err := factory.New(t.Context(), factory.WithEnvironment(append(environment, "GORACE=atexit_sleep_ms=0")), factory.WithLogger(hclog.NewNullLogger()))
	if err != nil {
		return communicator.Info{}, err
	}
	return comm.Info(), errors.Join(comm.Barrier(t.Context()), comm.Close())
}

func TestLookupOrder(t *testing.T) {
	first := "COMMUNICATOR_PLUGIN_PATH=/nowhere:" + install(t, "fedcomm-plugin-solo", "first")
	path := "PATH=" + strings.Join([]string{
		install(t, "fedcomm", "command"), install(t, "fedcomm-plugin-solo", "path"), install(t, "fedcomm-plugin-other", "path"),
	}, ":")
	for want, environment := range map[string][]string{
		"first":   {"COMMUNICATOR=solo", path, first},
		"":        {"COMMUNICATOR=SOLO", path},
		"path":    {"COMMUNICATOR=other", path, first},
		"command": {"COMMUNICATOR=nccl", path},
	} {
		if info, err := open(t, environment...); err != nil || info.Facts["origin"] != want || info.Process == 0 {
			t.Errorf("%v: got %+v, %v; want origin %q", environment[0], info, err, want)
		}
	}
}

func TestTheWorkingDirectorySuppliesNoPlugin(t *testing.T) {
	t.Chdir(install(t, "fedcomm-plugin-other", "here"))
	if _, err := open(t, "COMMUNICATOR=other", "PATH=.::/usr/bin", "COMMUNICATOR_PLUGIN_PATH=:"); !errors.Is(err, communicator.ErrInvalid) {
		t.Fatalf("got %v", err)
	}
}

func TestChecksumPinning(t *testing.T) {
	dir := install(t, "fedcomm-plugin-other", "pinned")
	file := filepath.Join(dir, "fedcomm-plugin-other")
	sum, err := lookup.Checksum(file)
	if err != nil {
		t.Fatal(err)
	}
	environment := []string{"COMMUNICATOR=other", "PATH=" + dir, "COMMUNICATOR_PLUGIN_SHA256=" + strings.ToUpper(sum)}
	if _, err := open(t, environment...); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(file, []byte("#!/bin/sh\n: > "+file+".ran\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	if _, err := open(t, environment...); err == nil || !strings.Contains(err.Error(), sum) || !strings.Contains(err.Error(), file) {
		t.Errorf("a changed plugin gave %v", err)
	}
	if _, err := os.Stat(file + ".ran"); err == nil {
		t.Error("the changed plugin ran")
	}
}

func TestSettingsAndLogsCrossTheBoundary(t *testing.T) {
	for _, inProcess := range []string{"off", "on"} {
		var log strings.Builder
		comm, err := factory.New(t.Context(),
			factory.WithArgs([]string{"-v", "communicator=solo", "communicator_solo_colour=red"}),
			factory.WithSettings(map[string]string{"in_process": inProcess}),
			factory.WithLogger(hclog.New(&hclog.LoggerOptions{Output: &log})))
		if err != nil {
			t.Fatal(err)
		}
		if err := comm.Close(); err != nil {
			t.Fatal(err)
		}
		if info := comm.Info(); info.Facts["colour"] != "red" || (info.Process == 0) != (inProcess == "on") {
			t.Errorf("in process %s: got %+v", inProcess, info)
		}
		if !strings.Contains(log.String(), "[WARN]  solo: hello from the backend") {
			t.Errorf("in process %s: the log is %q", inProcess, log.String())
		}
	}
}

func TestAHalfConfiguredJobNeverRunsAlone(t *testing.T) {
	if _, err := open(t, "COMMUNICATOR_LOG_LEVEL=debug"); !errors.Is(err, factory.ErrNotConfigured) || !strings.Contains(err.Error(), "local, solo") {
		t.Errorf("no settings gave %v", err)
	}
	if info, err := open(t, "COMMUNICATOR=local"); err != nil || info.Size != 1 {
		t.Errorf("local gave %v", err)
	}
	for given, want := range map[string]string{
		"COMMUNICATOR=sollo":                           "did you mean solo?",
		"COMMUNICATOR_WORLD_SIZE=3":                    "COMMUNICATOR_WORLD_SIZE is set, but COMMUNICATOR is not",
		"FEDERATED_SERVER_ADDRESS=127.0.0.1:1":         "FEDERATED_SERVER_ADDRESS is set",
		"COMMUNICATOR=local COMMUNICATOR_WORLD_SIZE=3": "a world of one",
		"COMMUNICATOR=other COMMUNICATOR_IN_PROCESS=on PATH=" + install(t, "fedcomm-plugin-other", "x"): "separate program",
	} {
		if _, err := open(t, strings.Fields(given)...); !errors.Is(err, communicator.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: want %q, got %v", given, want, err)
		}
	}
}
