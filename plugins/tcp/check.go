package tcp

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/plugins"
)

// Check tries what [New] would do short of joining, and describes what worked: it
// reads the settings, opens this rank's port, and proves the token to rank 0. The
// error matches [communicator.ErrPeerLost] if rank 0 has only yet to listen.
func Check(ctx context.Context, config plugins.Config) (string, error) {
	o, err := parseOptions(config)
	if err != nil || o.size == 1 {
		return "a world of one needs no network", err
	}
	source, reached := o.address.Host, ""
	if o.rank > 0 {
		began := time.Now()
		conn, err := connect(ctx, "tcp", o.address.String())
		if errors.Is(err, syscall.ECONNREFUSED) {
			return "", communicator.Errorf(communicator.ErrPeerLost, 0, "rank 0's host answers, but nothing listens at %v; start rank 0, and check again to try the token", o.address)
		} else if err != nil {
			return "", fmt.Errorf("cannot reach rank 0: %w; check COMMUNICATOR_ADDRESS, and that a firewall lets its port through", err)
		}
		defer conn.Close()
		source = hostOf(conn.LocalAddr())
		reached = fmt.Sprintf("; rank 0 at %v accepts its token (%v to connect)", o.address, time.Since(began).Round(10*time.Microsecond))
		d := &dialer{options: o}
		limited, cancel := context.WithTimeout(ctx, connectLimit)
		defer cancel()
		_, _, err = d.greet(limited, conn, hello{Purpose: toCheck})
		if final := d.permanentError(err); final != nil {
			return "", final
		}
		if err != nil {
			return "", fmt.Errorf("%v took the connection, but gave no answer (%w); set COMMUNICATOR_ADDRESS to a free port on rank 0's host", o.address, err)
		}
	}
	listener, err := o.bind(source)
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("rank %d of %d can listen on %v%s", o.rank, o.size, listener.Addr(), reached), listener.Close()
}
