package plugincheck

import (
	"bytes"
	"context"
	"encoding/gob"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// launcherGrace is how long a launcher gets to end by itself, and then to obey a signal.
const launcherGrace = 5 * time.Second

// StandIn takes a rank's place under a launcher. It lends its environment, which
// is how a plugin finds the launcher, to the check at socket, and waits for that to end.
func StandIn(socket string) error {
	conn, err := net.Dial("unix", socket)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := gob.NewEncoder(conn).Encode(os.Environ()); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, conn)
	return err
}

// launch starts size stand-ins, and returns their environments.
func (j *job) launch(ctx context.Context, size int, extra []string) ([][]string, error) {
	dir, err := os.MkdirTemp("", "fedcomm")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	socket := filepath.Join(dir, "socket")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()

	words := slices.Clone(j.Launcher)
	for i := range words {
		words[i] = strings.ReplaceAll(words[i], "{size}", strconv.Itoa(size))
	}
	running, stop := context.WithCancel(context.Background())
	cmd := exec.CommandContext(running, words[0], slices.Concat(words[1:], j.StandIn, []string{socket})...)
	var output bytes.Buffer
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), extra...), &output, &output
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, launcherGrace
	ended := make(chan error, 1)
	go func() {
		ended <- cmd.Run()
		close(ended)
		_ = listener.Close() // ends the wait for ranks that will not come
	}()
	j.cleanups = append(j.cleanups, func() {
		defer time.AfterFunc(launcherGrace, stop).Stop()
		<-ended //nolint:errcheck // cases kill ranks on purpose, so its status says nothing
	})

	environments := make([][]string, size)
	for i := range environments {
		conn, err := listener.Accept()
		if err != nil {
			stop()
			return nil, fmt.Errorf("%s started %d of %d ranks and ended (%v); check --launcher\n%s", words[0], i, size, <-ended, &output) //nolint:errorlint // may be nil
		}
		j.cleanups = append(j.cleanups, func() { _ = conn.Close() })
		unhook := context.AfterFunc(ctx, func() { _ = conn.Close() })
		err = gob.NewDecoder(conn).Decode(&environments[i])
		unhook()
		if err != nil {
			return nil, fmt.Errorf("a rank under %s ended early: %w; check --launcher", words[0], err)
		}
	}
	return environments, nil
}
