package xgboost

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"strings"
	"time"
)

// The tracker's protocol. Each command has a connection of its own, on which both
// sides first send the magic number. A message is a 32-bit length and that much JSON.
const (
	magic = 0xff99

	startCommand    = 1
	shutdownCommand = 2
	errorCommand    = 3
	printCommand    = 4

	longestMessage = 16 << 20
	// localLimit bounds an exchange with the worker, which is on this machine.
	localLimit = 30 * time.Second
)

type command struct {
	Cmd  int    `json:"cmd"`
	Port int    `json:"port"`
	Msg  string `json:"msg"`
}

// serveTracker goes on after a failure, because a worker cannot shut down without its tracker.
func (b *Bridge) serveTracker() {
	for {
		conn, err := b.tracker.Accept()
		if err != nil {
			b.abort(fmt.Errorf("the tracker cannot accept XGBoost's connection: %w", err))
			return
		}
		// The worker does not wait for its shutdown to be read, and may start again at once.
		current := b.tunnels.Load()
		b.serving.Go(func() {
			defer conn.Close()
			_ = conn.SetDeadline(time.Now().Add(localLimit)) // it fails only if reading does too
			if c, err := readCommand(conn); err != nil {
				b.comm.Options().Logger.Warn("ignored a connection to the tracker that is not from XGBoost 2.1 or later", "error", err)
			} else {
				b.obey(c, conn, current)
			}
		})
	}
}

func (b *Bridge) obey(c command, conn net.Conn, current *tunnels) {
	switch c.Cmd {
	case startCommand:
		b.turn.Lock()
		defer b.turn.Unlock()
		if err := b.begin(rabitRoute); err != nil {
			b.cancel(err)
		} else if err := b.admit(conn, c.Port); err != nil {
			b.abort(fmt.Errorf("cannot link to this machine's XGBoost worker: %w", err))
		}
	case shutdownCommand:
		current.finish()
	case errorCommand:
		b.abort(errors.New("its XGBoost worker signalled an error; see its own output"))
	case printCommand:
		fmt.Fprintln(b.options.Output, strings.TrimRight(c.Msg, "\n"))
	}
}

// admit tells a worker the world's size and its successor in the ring, from which it infers its rank.
func (b *Bridge) admit(conn net.Conn, workerPort int) error {
	t, err := b.openTunnels(workerPort)
	if err != nil {
		return err
	}
	return errors.Join(
		conn.SetDeadline(time.Now().Add(localLimit)),
		writeMessage(conn, map[string]any{"world_size": b.comm.Size()}),
		writeMessage(conn, map[string]any{"host": loopback, "port": t.ports[t.next], "rank": t.next}),
	)
}

func readCommand(conn io.ReadWriter) (c command, err error) {
	var theirs uint32
	err = errors.Join(binary.Write(conn, binary.LittleEndian, uint32(magic)), binary.Read(conn, binary.LittleEndian, &theirs))
	if err != nil || theirs != magic {
		return c, errors.Join(errors.New("it did not greet as rabit does"), err)
	}
	// The first message says who the worker is, and a bridge has only one.
	err = readMessage(conn, &struct{}{})
	if err == nil {
		err = readMessage(conn, &c)
	}
	if err == nil && c.Cmd == startCommand && (c.Port < 1 || c.Port > math.MaxUint16) {
		err = fmt.Errorf("it gave the port %d", c.Port)
	}
	return c, err
}

func readMessage(r io.Reader, into any) error {
	var n uint32
	if err := binary.Read(r, binary.LittleEndian, &n); err != nil {
		return err
	}
	if n > longestMessage {
		return fmt.Errorf("it announced a message of %d bytes", n)
	}
	var text bytes.Buffer // grows only as the bytes come
	if _, err := io.CopyN(&text, r, int64(n)); err != nil {
		return err
	}
	return json.Unmarshal(text.Bytes(), into)
}

func writeMessage(w io.Writer, message any) error {
	text, err := json.Marshal(message)
	if err == nil {
		_, err = w.Write(append(binary.LittleEndian.AppendUint32(nil, uint32(len(text))), text...))
	}
	return err
}
