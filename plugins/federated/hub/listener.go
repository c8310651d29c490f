package hub

import (
	"errors"
	"net"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"
)

// loggingListener reports failures to accept, which gRPC retries in silence.
type loggingListener struct {
	net.Listener
	log    hclog.Logger
	seldom *rate.Sometimes
}

func logFailures(listener net.Listener, log hclog.Logger) net.Listener {
	return loggingListener{listener, log, &rate.Sometimes{Interval: 10 * time.Second}}
}

func (l loggingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil || errors.Is(err, net.ErrClosed) {
		return conn, err
	}
	message := "cannot accept a connection"
	if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) {
		message = "the hub has run out of file descriptors, so parties cannot connect; raise its limit with `ulimit -n` or LimitNOFILE, or lower --max-unauthenticated"
	}
	l.seldom.Do(func() { l.log.Error(message, "error", err) })
	return nil, err
}
